#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace impasto {

std::string encode_base64(std::string_view bytes);

/// Takes the standard and the URL-safe alphabet, with or without padding and white space. Gives nothing for other text.
std::optional<std::string> decode_base64(std::string_view text);

}  // namespace impasto

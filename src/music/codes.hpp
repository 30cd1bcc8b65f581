#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace impasto::music {

inline constexpr std::string_view kCodePrefix = "<|audio_code_";

std::string code_token_text(int code);

/// The codes among other text. Those beyond the codebook are left out.
std::vector<int> find_codes(std::string_view text);

}  // namespace impasto::music

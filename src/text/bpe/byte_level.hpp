#pragma once

#include <string>
#include <string_view>

// GPT-2's alphabet, which gives each of the 256 bytes a printable character.

namespace impasto::bpe {

std::string to_byte_alphabet(std::string_view bytes);

/// A spelling with any character outside the alphabet, as an added token may have, stands for itself.
std::string from_byte_alphabet(std::string_view spelling);

}  // namespace impasto::bpe

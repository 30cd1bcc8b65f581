#pragma once

#include <string>
#include <string_view>

namespace impasto::bpe {

/// Rewrites a pattern of tokenizer.json, which is in Oniguruma's Ruby syntax, so that PCRE2 matches the same text.
/// Syntax that the two read differently and that has no translation here is refused.
std::string oniguruma_to_pcre2(std::string_view pattern);

}  // namespace impasto::bpe

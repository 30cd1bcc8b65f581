#pragma once

#include <string_view>
#include <vector>

#include "text/tokenizer.hpp"

namespace impasto {

/// Turns a reply with holes into tokens, with N holes for each "{{N}}". Any other braces are text.
/// The tokens spell the text around the holes exactly. There must be a hole, and at most `most_tokens` in all.
std::vector<Token> encode_reply_template(std::string_view text, const Tokenizer& tokenizer, int most_tokens);

}  // namespace impasto

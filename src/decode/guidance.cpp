#include "decode/guidance.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace impasto {

Guidance::Guidance(int prompt_size, std::span<const Token> negative_prompt, float scale)
    : negative_prompt_(negative_prompt),
      shift_(static_cast<int>(negative_prompt.size()) - prompt_size),
      scale_(scale) {}

void Guidance::mirror(std::span<const Span> spans) {
  if (twins_.size() < spans.size()) twins_.resize(spans.size());
  for (size_t index = 0; index < spans.size(); ++index) mirror(spans[index], twins_[index]);
}

void Guidance::mirror(const Span& span, Twin& twin) const {
  twin.tokens.clear();
  twin.queries.clear();
  twin.span = {};
  if (!span.carry.empty()) return;

  const int start = span.start == 0 ? 0 : std::max(0, span.start + shift_);
  for (int position = start; position < span.end() + shift_; ++position) {
    const bool is_in_prompt = position < std::ssize(negative_prompt_);
    twin.tokens.push_back(is_in_prompt ? negative_prompt_[position] : span.tokens[position - shift_ - span.start]);
  }
  for (const Query& query : span.queries) {
    const int position = span.start + query.row + shift_;
    if (position + 1 < std::ssize(negative_prompt_)) fail(ErrorKind::internal, "a guided query is about the prompt");
    twin.queries.push_back({position - start});
  }
  const bool is_one_block = span.blocks == Blocks::bidirectional(span.start);
  twin.span = {.start = start,
               .tokens = twin.tokens,
               .blocks = {span.blocks.size, is_one_block ? start : span.blocks.origin + shift_},
               .keep = span.keep,
               .queries = twin.queries};
}

}  // namespace impasto

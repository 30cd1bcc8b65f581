#include "text/detokenizer.hpp"

#include "core/utf8.hpp"
#include "text/bpe/pipeline.hpp"

namespace impasto {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, bool skip_special_tokens)
    : pipeline_(tokenizer.pipeline_.get()),
      skip_special_tokens_(skip_special_tokens),
      left_to_strip_(pipeline_->decoder().strip_count()) {}

std::string Detokenizer::push(Token token) {
  if (skip_special_tokens_ && pipeline_->is_special(token)) return {};
  if (started_) {
    held_ += pipeline_->bytes(token);
  } else if (const std::string_view spelling = pipeline_->spelling(token); !spelling.empty()) {
    held_ = pipeline_->decoder().bytes(spelling, true);
    started_ = true;
  }
  return release(false);
}

std::string Detokenizer::finish() { return release(true); }

std::string Detokenizer::release(bool at_end) {
  const bpe::Decoder& decoder = pipeline_->decoder();
  std::string text;
  std::string_view rest = held_;
  while (!rest.empty()) {
    const Utf8Char next = decode_utf8(rest);
    if (next.status == Utf8Status::incomplete && !at_end) break;
    const bool is_valid = next.status == Utf8Status::valid;
    const std::string_view character = is_valid ? rest.substr(0, next.size) : kReplacementCharacter;
    rest.remove_prefix(!is_valid && decoder.replaces_each_byte() ? 1 : next.size);
    if (left_to_strip_ > 0 && character == decoder.strip_character()) {
      --left_to_strip_;
    } else {
      left_to_strip_ = 0;
      text += character;
    }
  }
  held_.erase(0, held_.size() - rest.size());
  return text;
}

}  // namespace impasto

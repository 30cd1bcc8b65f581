#include "music/stretches.hpp"

#include <algorithm>
#include <bit>
#include <string>

namespace impasto::music {
namespace {

constexpr int kWordBits = 32;

size_t mask_words(const Tokens& tokens) { return (tokens.size() + kWordBits - 1) / kWordBits; }

/// The first two tokens of a mask, or as many as it has.
std::vector<Token> first_two(std::span<const uint32_t> mask) {
  std::vector<Token> tokens;
  for (int word = 0; word < std::ssize(mask) && tokens.size() < 2; ++word) {
    for (uint32_t bits = mask[word]; bits != 0 && tokens.size() < 2; bits &= bits - 1) {
      tokens.push_back(word * kWordBits + std::countr_zero(bits));
    }
  }
  return tokens;
}

class FixedTokens : public Stretch {
 public:
  explicit FixedTokens(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  std::vector<Token> take_forced() override {
    end();
    return tokens_;
  }
  int most_tokens() const override { return static_cast<int>(tokens_.size()); }

 private:
  std::vector<Token> tokens_;
};

class RuledValue : public Stretch {
 public:
  RuledValue(const Tokens& tokens, ValueRule rule)
      : tokens_(&tokens), rule_(std::move(rule)), state_(rule_.matcher.start()), mask_(mask_words(tokens)) {}

  std::vector<Token> take_forced() override {
    std::vector<Token> forced;
    while (count_ < rule_.most_tokens) {
      rule_.matcher.fill_mask(state_, mask_);
      const std::vector<Token> choices = first_two(mask_);
      if (choices.size() > 1) return forced;
      if (choices.empty()) break;
      take(forced.emplace_back(choices.front()));
    }
    const std::vector<Token> closing = rule_.matcher.closing(state_).value_or(std::vector{tokens_->newline()});
    forced.insert(forced.end(), closing.begin(), closing.end());
    end();
    return forced;
  }

  void consider(Token favorite) override {
    if (rule_.ends_before == nullptr || !rule_.matcher.is_accepting(state_)) return;
    if (rule_.ends_before(tokens_->tokenizer().bytes(favorite))) end();
  }

  std::span<const uint32_t> allowed() const override { return mask_; }
  bool wants_likeliest() const override { return rule_.starts_with_likeliest && count_ == 0; }

  void take(Token token) override {
    state_ = rule_.matcher.step(state_, token);
    ++count_;
    if (!rule_.next_matcher) return;
    text_ += tokens_->tokenizer().bytes(token);
    if (!rule_.matcher.is_accepting(state_)) return;
    if (std::optional<grammar::Matcher> next = rule_.next_matcher(text_)) {
      rule_.matcher = std::move(*next);
      state_ = rule_.matcher.start();
    }
  }

  int most_tokens() const override {
    constexpr int kMostClosingTokens = 4;  // the rest of a character, and a line break
    return rule_.most_tokens + kMostClosingTokens;
  }

 private:
  const Tokens* tokens_;
  ValueRule rule_;
  grammar::State state_;
  std::vector<uint32_t> mask_;
  int count_ = 0;
  std::string text_;
};

class FreeText : public Stretch {
 public:
  FreeText(const Tokens& tokens, TokenRange banned, std::string_view end_mark) : tokens_(&tokens), end_mark_(end_mark) {
    if (banned.first == banned.end) return;
    mask_.assign(mask_words(tokens), ~0U);
    for (Token token = banned.first; token < banned.end; ++token)
      mask_[token / kWordBits] &= ~(1U << (token % kWordBits));
  }

  std::span<const uint32_t> allowed() const override { return mask_; }

  void take(Token token) override {
    if (end_mark_.empty()) return;
    text_ += tokens_->tokenizer().bytes(token);
    if (text_.find(end_mark_) != std::string::npos) end();
  }

 private:
  const Tokens* tokens_;
  std::string_view end_mark_;
  std::string text_;
  std::vector<uint32_t> mask_;
};

}  // namespace

std::unique_ptr<Stretch> fixed_tokens(std::vector<Token> tokens) {
  return std::make_unique<FixedTokens>(std::move(tokens));
}

std::unique_ptr<Stretch> ruled_value(const Tokens& tokens, ValueRule rule) {
  return std::make_unique<RuledValue>(tokens, std::move(rule));
}

std::unique_ptr<Stretch> free_text(const Tokens& tokens, TokenRange banned, std::string_view end_mark) {
  return std::make_unique<FreeText>(tokens, banned, end_mark);
}

}  // namespace impasto::music

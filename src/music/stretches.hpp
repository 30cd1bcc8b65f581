#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "grammar/matcher.hpp"
#include "music/tokens.hpp"

namespace impasto::music {

/// A part of the planner's reply with one rule: a field's name, its value, the lyrics.
class Stretch {
 public:
  Stretch() = default;
  Stretch(const Stretch&) = delete;
  Stretch& operator=(const Stretch&) = delete;
  virtual ~Stretch() = default;

  /// Takes the tokens that come next whatever the model thinks. Unless that ends it, the model has a choice.
  virtual std::vector<Token> take_forced() { return {}; }
  /// Hears which token the model likes best of all, which may end it before the draw.
  virtual void consider(Token /*favorite*/) {}
  /// The mask of the draw; empty for none.
  virtual std::span<const uint32_t> allowed() const { return {}; }
  /// Whether the likeliest allowed token stands in for the draw.
  virtual bool wants_likeliest() const { return false; }
  virtual void take(Token /*token*/) {}
  /// 0 if it has no bound of its own.
  virtual int most_tokens() const { return 0; }

  bool is_over() const { return is_over_; }

 protected:
  void end() { is_over_ = true; }

 private:
  bool is_over_ = false;
};

std::unique_ptr<Stretch> fixed_tokens(std::vector<Token> tokens);

/// A field's value, as a matcher admits it. It ends where nothing more is admitted.
struct ValueRule {
  grammar::Matcher matcher;
  int most_tokens = 0;  ///< After them, the shortest way to the end is forced.
  bool starts_with_likeliest = false;
  /// Whether the value, which is complete but could go on, ends since this is the model's favorite.
  bool (*ends_before)(std::string_view favorite) = nullptr;
  /// For a rule too large to compile whole. Where the matcher accepts, the one for what may follow the text so far.
  std::function<std::optional<grammar::Matcher>(std::string_view text)> next_matcher;
};

std::unique_ptr<Stretch> ruled_value(const Tokens& tokens, ValueRule rule);

/// Any tokens but the banned ones, up to the one that completes `end_mark`, if that is not empty.
std::unique_ptr<Stretch> free_text(const Tokens& tokens, TokenRange banned, std::string_view end_mark);

}  // namespace impasto::music

#pragma once

#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "backend/sampling.hpp"
#include "engine/loading.hpp"
#include "grammar/vocabulary.hpp"

namespace impasto::music {

/// The planner has this many code tokens, of which the first kCodebookSize are valid.
inline constexpr int kCodeTokens = 65535;

struct CodeTokens {
  TokenRange valid;
  TokenRange all;
  Token turn_end = 0;
};

/// A planner's tokens, found by name. Threads may share it.
class Tokens {
 public:
  /// Refuses a model that is no planner. The model must outlive it.
  explicit Tokens(const LoadedModel& model);

  const Tokenizer& tokenizer() const { return model_->text->tokenizer(); }
  std::vector<Token> encode(std::string_view text) const { return tokenizer().encode(text, false); }
  /// Again and again the longest start of the text that is one token, which is how upstream spells what it forces.
  std::vector<Token> encode_greedily(std::string_view text) const;

  int size() const { return model_->info.vocabulary; }
  const CodeTokens& codes() const { return codes_; }
  Token newline() const { return newline_; }
  /// The end of the turn, and the padding.
  const std::vector<Token>& stops() const { return stops_; }

  /// The tokens of which a caption or genres may be made.
  std::shared_ptr<const grammar::Vocabulary> prose() const;

 private:
  const LoadedModel* model_;
  CodeTokens codes_;
  Token newline_;
  std::vector<Token> stops_;
  mutable std::once_flag prose_built_;
  mutable std::shared_ptr<const grammar::Vocabulary> prose_;
};

}  // namespace impasto::music

#pragma once

#include <array>
#include <map>
#include <span>
#include <vector>

#include "backend/sampling.hpp"
#include "impasto/options.hpp"

namespace impasto {

/// The logit bias and the three penalties, each over its own window of the prompt and the reply.
class Penalties {
 public:
  explicit Penalties(const GenerationOptions& options);

  /// For the token that follows `history`, which may only grow from call to call.
  std::span<const Adjustment> adjustments(std::span<const Token> history);
  /// The same for the token after each of the `guesses` that may follow the history of the last call.
  /// All that it and that call return stay valid until the next one.
  std::span<const std::span<const Adjustment>> adjustments_after(std::span<const Token> guesses);

 private:
  enum Kind : uint8_t { repetition, presence, frequency };

  struct Window {
    float strength = 0;  // 0 is off
    int size = 0;        // 0 is the whole history
  };

  struct Entry {
    float bias = 0;
    std::array<int, 3> counts{};
  };

  void count(Token token, size_t kind, int change);
  /// Moves the windows past the last token seen, or with a change of -1 back before it.
  void slide(int change);
  void list(std::vector<Adjustment>& adjustments) const;

  std::array<Window, 3> windows_;
  std::map<Token, Entry> entries_;
  std::vector<Token> seen_;
  std::vector<Adjustment> adjustments_;
  std::vector<std::vector<Adjustment>> lists_ahead_;
  std::vector<std::span<const Adjustment>> ahead_;
};

}  // namespace impasto

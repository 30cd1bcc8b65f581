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
  /// False if the adjustments are the same for every token.
  bool follow_history() const;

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

  std::array<Window, 3> windows_;
  std::map<Token, Entry> entries_;
  int seen_ = 0;
  std::vector<Adjustment> adjustments_;
};

}  // namespace impasto

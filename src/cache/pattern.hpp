#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "cache/blocks.hpp"
#include "cache/sight.hpp"
#include "impasto/types.hpp"

namespace impasto {

/// Stands for what a medium shows. Text has all zeros.
using ContentKey = std::array<uint8_t, 16>;

/// The positions [first, end), whose embeddings are not those of their tokens.
struct Inset {
  int first = 0;
  int end = 0;
  ContentKey content{};
  Sight sight = Sight::causal;
};

/// What went into one position of a cache. With the entries up to `sees_until`, it fixes the keys and values there.
struct Entry {
  Token token = 0;
  int sees_until = 0;
  ContentKey content{};

  bool operator==(const Entry&) const = default;
};

/// Which positions see which: the blocks of a span, and the media among its tokens.
class Pattern {
 public:
  /// The insets are in order, and must outlive it.
  Pattern(Blocks blocks = {}, std::span<const Inset> insets = {}) : blocks_(blocks), insets_(insets) {}

  /// The first position that a row sees in a layer with this window, which is not 0. Its span began at `start`.
  int first_seen(int position, int window, int start) const;
  /// The position after the last that a row sees in a layer with or without a window.
  int end_seen(int position, bool has_window) const;
  /// For a span that stops at `end`.
  Entry entry(int position, Token token, int end) const;

  /// The nearest places, at or before and at or after a position, that no row sees across.
  int cut_before(int position) const;
  int cut_after(int position) const;

 private:
  /// Of no positions, if the position is text.
  const Inset& inset_at(int position) const;

  Blocks blocks_;
  std::span<const Inset> insets_;
};

}  // namespace impasto

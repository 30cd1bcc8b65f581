#pragma once

#include <algorithm>

namespace impasto {

/// The attention pattern of a run of tokens: each sees its own block both ways, and the blocks before it.
/// A window counts back from the start of the block, so it does not slide within one.
struct Blocks {
  int size = 1;    ///< 1 is causal attention.
  int origin = 0;  ///< Any position at which a block starts.

  static constexpr Blocks causal() { return {}; }
  /// One block from `start` on.
  static constexpr Blocks bidirectional(int start) { return {1 << 30, start}; }

  constexpr int start_of(int position) const { return std::max(0, position - offset_of(position)); }
  constexpr int end_of(int position) const { return position - offset_of(position) + size; }
  constexpr int offset_of(int position) const {
    const int remainder = (position - origin) % size;
    return remainder < 0 ? remainder + size : remainder;
  }

  bool operator==(const Blocks&) const = default;
};

}  // namespace impasto

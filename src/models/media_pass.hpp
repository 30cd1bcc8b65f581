#pragma once

#include <functional>
#include <span>

#include "models/pass.hpp"

// What passes over pictures and sounds record, besides what Pass itself offers.

namespace impasto {

/// Starts a recording that has no tokens, layouts or draws.
void begin_without_tokens(Pass& pass);

/// Host values on the device, as f32 rows of `cols`. They last until the next recording.
Tensor table(Pass& pass, std::span<const float> values, int cols);

/// Records the operation and returns its output, which if absent is new scratch of the input's shape and type.
Tensor map(Pass& pass, MapOp op);

/// Turns by `angle_of(row, pair)` radians.
Turns make_turns(Pass& pass, int rows, int head_size, int pair_distance,
                 const std::function<double(int, int)>& angle_of);

/// Norms and turns each head of `x` in place.
void rotate(Pass& pass, Tensor x, int heads, const Norm& norm, const Turns& turns);

/// Attention in which each row sees all rows of its own group: a picture, a tile or a window. Its pages are scratch, so
/// it lasts as long as the Scope in which it was made, and all layers of that pass can share it.
class GroupAttention {
 public:
  struct Heads {
    int count = 0;
    int size = 0;      ///< Even, and at most kMostHeadSize.
    int kv_count = 0;  ///< 0 is `count`.
  };

  /// The groups follow each other, with these numbers of rows. Adds a layout to the program.
  GroupAttention(Pass& pass, std::span<const int> group_rows, Heads heads)
      : GroupAttention(pass, group_rows, group_rows, heads) {}
  /// For groups that have other numbers of keys and values than of queries.
  GroupAttention(Pass& pass, std::span<const int> query_rows, std::span<const int> key_rows, Heads heads);

  /// All are of the activation type, and q, k and v may be overwritten. The scale is positive. `out` is new scratch
  /// unless it is given.
  Tensor operator()(Pass& pass, Tensor q, Tensor k, Tensor v, float scale, Tensor out = {}) const;

 private:
  Tensor widen(Pass& pass, Tensor x, int heads) const;

  Heads heads_;
  int padded_size_;
  int layout_;
};

}  // namespace impasto

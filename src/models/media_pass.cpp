#include "models/media_pass.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

namespace impasto {
namespace {

/// A GPU's tensor cores, which serve 16-bit activations, attend only in heads of some sizes. Zeros change no score.
int size_for_tensor_cores(int head_size, DType activations) {
  constexpr int kLeastSize = 64;
  if (activations == DType::f32) return head_size;
  return std::max(kLeastSize, static_cast<int>(std::bit_ceil(static_cast<unsigned>(head_size))));
}

/// Key row r has slot r.
KvLayout lay_out(std::span<const int> query_rows, std::span<const int> key_rows, const Tensor& pages) {
  KvLayout layout{.is_plain_groups = true};
  layout.pages.reserve(pages.rows);
  for (int page = 0; page < pages.rows; ++page) layout.pages.push_back(pages.at(page));
  int first = 0;
  for (size_t group = 0; group < query_rows.size(); ++group) {
    const int queries = query_rows[group];
    if (queries > 0) layout.segments.push_back({static_cast<int>(layout.visible.size()), queries});
    layout.visible.insert(layout.visible.end(), queries, {first, first + key_rows[group]});
    first += key_rows[group];
  }
  layout.slots.resize(first);
  std::iota(layout.slots.begin(), layout.slots.end(), 0);
  return layout;
}

}  // namespace

void begin_without_tokens(Pass& pass) {
  static const Batch kNoRows;
  pass.begin(kNoRows);
  Program& program = pass.program();
  program.layouts.clear();
  program.draws.clear();
  program.adjustments.clear();
}

Tensor table(Pass& pass, std::span<const float> values, int cols) {
  return Tensor::dense(pass.input(values).data, DType::f32, static_cast<int>(values.size() / cols), cols);
}

Tensor map(Pass& pass, MapOp op) {
  const Tensor& in = op.in;
  if (!op.out) op.out = in.dtype == DType::f32 ? pass.floats(in.rows, in.cols) : pass.activations(in.rows, in.cols);
  pass.add(op);
  return op.out;
}

Turns make_turns(Pass& pass, int rows, int head_size, int pair_distance,
                 const std::function<double(int, int)>& angle_of) {
  const int pairs = head_size / 2;
  std::vector<float> cosines(static_cast<size_t>(rows) * pairs);
  std::vector<float> sines(cosines.size());
  // Neighbouring rows share all but one of their coordinates, and so most of their angles.
  std::vector<double> latest(pairs);
  size_t index = 0;
  for (int row = 0; row < rows; ++row) {
    for (int pair = 0; pair < pairs; ++pair, ++index) {
      const double angle = angle_of(row, pair);
      const bool repeats = std::exchange(latest[pair], angle) == angle && row > 0;
      cosines[index] = repeats ? cosines[index - pairs] : static_cast<float>(std::cos(angle));
      sines[index] = repeats ? sines[index - pairs] : static_cast<float>(std::sin(angle));
    }
  }
  return {table(pass, cosines, pairs), table(pass, sines, pairs), pair_distance};
}

void rotate(Pass& pass, Tensor x, int heads, const Norm& norm, const Turns& turns) {
  pass.add(RotateOp{.in = x, .heads = heads, .norm = norm, .turns = turns, .out = x});
}

GroupAttention::GroupAttention(Pass& pass, std::span<const int> query_rows, std::span<const int> key_rows, Heads heads)
    : heads_{heads.count, heads.size, heads.kv_count > 0 ? heads.kv_count : heads.count},
      layout_(static_cast<int>(pass.program().layouts.size())) {
  const DType activations = pass.activations(0, 0).dtype;  // No back end's cache has a wider type.
  padded_size_ = size_for_tensor_cores(heads.size, activations);
  const int rows = std::accumulate(key_rows.begin(), key_rows.end(), 0);
  const size_t page_bytes = page_layer_bytes(heads_.kv_count, padded_size_, activations);
  const Tensor pages = pass.floats((rows + kPageSlots - 1) / kPageSlots, static_cast<int>(page_bytes / sizeof(float)));
  pass.program().layouts.push_back(lay_out(query_rows, key_rows, pages));
  if (rows % kPageSlots == 0) return;
  // The unused slots of the last page must not hold NaNs.
  const Tensor last = pages.row_slice(pages.rows - 1, 1);
  pass.add(CopyRowsOp{.in = last, .from = pass.input(1, [](int) { return -1; }), .out = last});
}

Tensor GroupAttention::operator()(Pass& pass, Tensor q, Tensor k, Tensor v, float scale, Tensor out) const {
  if (!out) out = pass.activations(q.rows, q.cols);
  const Pass::Scope scope(pass);
  const bool is_padded = padded_size_ != heads_.size;
  const Tensor attended = is_padded ? pass.activations(q.rows, heads_.count * padded_size_) : out;
  pass.add(AttentionOp{.q = widen(pass, q, heads_.count),
                       .k = widen(pass, k, heads_.kv_count),
                       .v = widen(pass, v, heads_.kv_count),
                       .heads = heads_.count,
                       .kv_heads = heads_.kv_count,
                       .head_size = padded_size_,
                       .scale = scale,
                       .layout = layout_,
                       .out = attended});
  if (is_padded) pass.add(RotateOp{.in = attended, .heads = heads_.count, .out = out});
  return out;
}

Tensor GroupAttention::widen(Pass& pass, Tensor x, int heads) const {
  if (padded_size_ == heads_.size) return x;
  const Tensor wide = pass.activations(x.rows, heads * padded_size_);
  pass.add(RotateOp{.in = x, .heads = heads, .out = wide});
  return wide;
}

}  // namespace impasto

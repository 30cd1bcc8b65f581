#include "backend/cpu/attention.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

namespace impasto::cpu {
namespace {

constexpr int kMostPieces = 16;
constexpr int kLeastPiecePages = 4;

int group_size(const AttentionOp& op) { return op.heads / op.kv_heads; }

float* head_of(const Tensor& tensor, const AttentionOp& op, int row, int head) {
  return static_cast<float*>(tensor.at(row, head * op.head_size));
}

float* query_in(const Tensor& tensor, const AttentionOp& op, int kv_head, int query) {
  const int group = group_size(op);
  return head_of(tensor, op, query / group, kv_head * group + query % group);
}

/// The turn that one row's position gives each of its heads.
class Rotation {
 public:
  Rotation(const Kernels& kernels, const AttentionOp& op, int row)
      : kernels_(kernels),
        pairs_(op.rope.frequencies ? op.rope.frequencies.cols : 0),
        distance_(op.rope.pair_distance) {
    for (int i = 0; i < pairs_; ++i) {
      const float angle = static_cast<float>(op.positions.row<int32_t>(0)[row]) * op.rope.frequencies.row<float>(0)[i];
      cosines_[i] = std::cos(angle) * op.rope.amplitude;
      sines_[i] = std::sin(angle) * op.rope.amplitude;
    }
  }

  void apply(float* head) const { kernels_.rotate(head, head + distance_, cosines_.data(), sines_.data(), pairs_); }

 private:
  const Kernels& kernels_;
  int pairs_;
  int distance_;
  std::array<float, kMostHeadSize / 2> cosines_;
  std::array<float, kMostHeadSize / 2> sines_;
};

template <size_t Bytes>
void scatter_key(const std::byte* key, int head_size, std::byte* keys, int slot) {
  for (size_t i = 0; i < static_cast<size_t>(head_size); ++i) {
    std::memcpy(keys + (i * kPageSlots + slot) * Bytes, key + i * Bytes, Bytes);
  }
}

void clear_rows_outside(std::span<const Segment> segments, const Tensor& out) {
  int row = 0;
  const auto clear_until = [&](int end) {
    for (; row < end; ++row) std::fill_n(out.row<float>(row), out.cols, 0.0F);
  };
  for (const Segment& segment : segments) {
    clear_until(segment.first_row);
    row += segment.rows;
  }
  clear_until(out.rows);
}

}  // namespace

void Attention::run(const AttentionOp& op, std::span<const KvLayout> layouts) {
  clear_rows_outside(layouts[op.layout].segments, op.out);
  bool is_first = true;
  for (int index = op.layout; index >= 0; index = layouts[index].next) {
    const KvLayout& layout = layouts[index];
    if (layout.pages.empty()) continue;
    layer_start_ = packed_page_bytes(layout.packing, op.layer, op.kv_heads, op.head_size, cache_dtype_);
    packed_.reset();
    if (layout.packing.format_of(op.layer).is_packed()) packed_.emplace(op, layout.packing, cache_dtype_);

    store(op, layout, std::exchange(is_first, false));
    plan(op, layout);
    workers_.for_each(static_cast<int>(pieces_.size()), size_t{3} * kBlockQueries * padded(op.head_size),
                      [&](int piece, float* scratch) { attend(op, layout, piece, scratch); });
    workers_.for_each_row(static_cast<int>(cut_blocks_.size()), group_size(op) * op.head_size * kLeastPiecePages,
                          [&](int block) { merge(op, pieces_[cut_blocks_[block]]); });
  }
}

void Attention::store(const AttentionOp& op, const KvLayout& layout, bool rotates_queries) {
  const int key_rows = op.k ? op.k.rows : 0;
  encoded_ = key_memory_.reserve<float>(static_cast<size_t>(key_rows) * op.kv_heads * padded(op.head_size));
  workers_.for_each_row(std::max(op.q.rows, key_rows), 4 * op.q.cols,
                        [&](int row) { rotate_and_store(op, layout, row, rotates_queries); });
  if (packed_) {
    workers_.for_each_row(2 * op.kv_heads, 4 * key_rows * op.head_size,
                          [&](int task) { store_packed(op, layout, task / 2, static_cast<KvSide>(task % 2)); });
    return;
  }
  // The keys of neighbouring rows share cache lines, so threads store them head by head.
  const int runs = divide_up(key_rows, kPageSlots);
  workers_.for_each_row(op.kv_heads * runs, 4 * std::min(key_rows, kPageSlots) * op.head_size,
                        [&](int task) { store_keys(op, layout, task / runs, task % runs * kPageSlots); });
}

void Attention::rotate_and_store(const AttentionOp& op, const KvLayout& layout, int row, bool rotates_queries) const {
  const Kernels& kernels = workers_.kernels();
  const int size = op.head_size;
  const Rotation rotation(kernels, op, row);
  for (int head = 0; rotates_queries && row < op.q.rows && head < op.heads; ++head) {
    float* query = head_of(op.q, op, row, head);
    kernels.normalize(query, size, op.q_norm, query);
    rotation.apply(query);
  }
  if (!op.k || row >= op.k.rows || layout.slots[row] < 0) return;

  auto* page = static_cast<std::byte*>(layout.pages[layout.slots[row] / kPageSlots]);
  const int slot = layout.slots[row] % kPageSlots;
  const size_t value_bytes = size * size_of(cache_dtype_);
  std::array<float, kMostHeadSize> key{};
  std::array<float, kMostHeadSize> value{};
  alignas(float) std::array<std::byte, sizeof value> plain_value;
  for (int head = 0; head < op.kv_heads; ++head) {
    kernels.normalize(head_of(op.k, op, row, head), size, op.k_norm, key.data());
    rotation.apply(key.data());
    kernels.normalize(head_of(op.v, op, row, head), size, op.v_norm, value.data());
    if (packed_) {
      packed_->encode(KvSide::keys, key.data(), encoded(op, row, head));
      packed_->encode(KvSide::values, value.data(), encoded(op, row, head, KvSide::values));
      continue;
    }
    kernels.encode(key.data(), size, cache_dtype_, encoded(op, row, head));
    kernels.encode(value.data(), size, cache_dtype_, plain_value.data());
    std::memcpy(page + place_of(op, head).values + slot * value_bytes, plain_value.data(), value_bytes);
  }
}

std::byte* Attention::encoded(const AttentionOp& op, int row, int kv_head, KvSide side) const {
  float* both = encoded_ + (static_cast<size_t>(row) * op.kv_heads + kv_head) * padded(op.head_size);
  return reinterpret_cast<std::byte*>(both) + (side == KvSide::keys ? 0 : PackedLayer::encoded_bytes(op.head_size));
}

HeadPlace Attention::place_of(const AttentionOp& op, int kv_head) const {
  const size_t head_bytes = page_layer_bytes(1, op.head_size, cache_dtype_);
  const size_t start = layer_start_ + kv_head * head_bytes;
  return {start, start + head_bytes / 2};
}

void Attention::store_packed(const AttentionOp& op, const KvLayout& layout, int kv_head, KvSide side) const {
  for (int row = 0; op.k && row < op.k.rows; ++row) {
    const int slot = layout.slots[row];
    if (slot < 0) continue;
    auto* page = static_cast<std::byte*>(layout.pages[slot / kPageSlots]);
    packed_->store(side, encoded(op, row, kv_head, side), kv_head, page, slot % kPageSlots);
  }
}

void Attention::store_keys(const AttentionOp& op, const KvLayout& layout, int kv_head, int first_row) const {
  const auto scatter = cache_dtype_ == DType::f32 ? scatter_key<4> : scatter_key<2>;
  const HeadPlace place = place_of(op, kv_head);
  for (int row = first_row; row < std::min(op.k.rows, first_row + kPageSlots); ++row) {
    const int slot = layout.slots[row];
    if (slot < 0) continue;
    auto* page = static_cast<std::byte*>(layout.pages[slot / kPageSlots]);
    scatter(encoded(op, row, kv_head), op.head_size, page + place.keys, slot % kPageSlots);
  }
}

void Attention::plan(const AttentionOp& op, const KvLayout& layout) {
  pieces_.clear();
  cut_blocks_.clear();
  const int group = group_size(op);
  // Room is kept as if every block that may be cut were, so that a growing context allocates nothing.
  int partials = 0;
  size_t most_pieces = 0;
  for (const Segment& segment : layout.segments) {
    const int end_query = (segment.first_row + segment.rows) * group;
    const int most_siblings = segment.rows * group <= kBlockQueries ? kMostPieces : 1;
    for (int kv_head = 0; kv_head < op.kv_heads; ++kv_head) {
      for (int query = segment.first_row * group; query < end_query; query += kBlockQueries) {
        const int queries = std::min(kBlockQueries, end_query - query);
        const int first_page = layout.visible[query / group].first / kPageSlots;
        const int end_page = divide_up(layout.visible[(query + queries - 1) / group].end, kPageSlots);
        const int pages = std::max(kLeastPiecePages, divide_up(end_page - first_page, most_siblings));
        const int siblings = divide_up(end_page - first_page, pages);
        if (siblings > 1) cut_blocks_.push_back(static_cast<int>(pieces_.size()));
        for (int i = 0; i < siblings; ++i) {
          const int page = first_page + i * pages;
          pieces_.push_back(
              {kv_head, query, queries, page, std::min(end_page, page + pages), siblings, partials + i * queries});
        }
        const SlotRange sinks = segment.sinks_before(layout.visible[(query + queries - 1) / group]);
        if (sinks.end > sinks.first) pieces_.back().with_sinks = &segment;
        if (most_siblings > 1) partials += most_siblings * queries;
        most_pieces += most_siblings;
      }
    }
  }
  pieces_.reserve(most_pieces);
  cut_blocks_.reserve(most_pieces / kMostPieces);
  const int stride = padded(op.head_size);
  partial_sums_ = {sum_memory_.reserve<float>(static_cast<size_t>(partials) * stride), stride};
  partial_states_ = state_memory_.reserve<SoftmaxState>(partials);
}

void Attention::attend(const AttentionOp& op, const KvLayout& layout, size_t index, float* scratch) const {
  const Piece& piece = pieces_[index];
  const Piece& next = pieces_[std::min(index + 1, pieces_.size() - 1)];
  const Kernels& kernels = workers_.kernels();
  const Rows queries = {scratch, padded(op.head_size)};
  std::array<SlotRange, kBlockQueries> visible;
  for (int i = 0; i < piece.queries; ++i) {
    const int row = (piece.first_query + i) / group_size(op);
    const float scale = op.scale * (op.query_scales ? op.query_scales.row<float>(0)[row] : 1);
    kernels.scale(query_in(op.q, op, piece.kv_head, piece.first_query + i), scale, op.head_size, queries[i]);
    if (packed_) packed_->rotate_query(queries[i]);
    visible[i] = layout.visible[row];
  }

  const bool whole = piece.siblings == 1;
  const Rows sums = whole ? queries.from(kBlockQueries, 0) : partial_sums_.from(piece.partial, 0);
  std::array<SoftmaxState, kBlockQueries> states;
  const auto* next_page = static_cast<const std::byte*>(layout.pages[next.first_page]);
  const QueryBlock block{.queries = queries.read_only(),
                         .visible = std::span(visible).first(piece.queries),
                         .head_size = op.head_size,
                         .dtype = cache_dtype_,
                         .place = place_of(op, piece.kv_head),
                         .pages = layout.pages.data(),
                         .first_page = piece.first_page,
                         .end_page = piece.end_page,
                         .next_values = packed_ ? nullptr : next_page + place_of(op, next.kv_head).values,
                         .sums = sums,
                         .states = states.data()};
  attend_block(block, piece.kv_head);
  if (piece.with_sinks != nullptr) add_sinks(block, piece, queries.from(2 * kBlockQueries, 0));
  if (!whole) {
    std::copy_n(states.begin(), piece.queries, partial_states_ + piece.partial);
    return;
  }
  for (int i = 0; i < piece.queries; ++i) {
    finish(sums[i], states[i].total, op.head_size, query_in(op.out, op, piece.kv_head, piece.first_query + i));
  }
}

void Attention::attend_block(const QueryBlock& block, int kv_head) const {
  if (packed_) {
    attend_packed(workers_.kernels(), block, packed_->head(kv_head));
  } else {
    workers_.kernels().attend(block);
  }
}

/// Attends to the sinks as to a page of their own, and merges that into the block's results.
void Attention::add_sinks(const QueryBlock& block, const Piece& piece, Rows scratch) const {
  std::array<SlotRange, kBlockQueries> visible;
  std::array<SoftmaxState, kBlockQueries> states;
  for (int i = 0; i < piece.queries; ++i) visible[i] = piece.with_sinks->sinks_before(block.visible[i]);
  QueryBlock sinks = block;
  sinks.visible = std::span(visible).first(piece.queries);
  sinks.first_page = piece.with_sinks->sinks.first / kPageSlots;
  sinks.end_page = sinks.first_page + 1;
  sinks.sums = scratch;
  sinks.states = states.data();
  attend_block(sinks, piece.kv_head);

  const Kernels& kernels = workers_.kernels();
  for (int i = 0; i < piece.queries; ++i) {
    SoftmaxState& state = block.states[i];
    const float peak = std::max(state.peak, states[i].peak);
    const float fade = std::exp(state.peak - peak);
    const float weight = std::exp(states[i].peak - peak);
    kernels.scale(block.sums[i], fade, block.head_size, block.sums[i]);
    kernels.add_scaled(block.sums[i], scratch[i], weight, block.head_size, block.sums[i]);
    state = {peak, state.total * fade + states[i].total * weight};
  }
}

void Attention::merge(const AttentionOp& op, const Piece& first) const {
  const Kernels& kernels = workers_.kernels();
  const int end = first.partial + first.siblings * first.queries;
  for (int i = 0; i < first.queries; ++i) {
    float peak = partial_states_[first.partial + i].peak;
    for (int row = first.partial + i; row < end; row += first.queries) peak = std::max(peak, partial_states_[row].peak);

    float* out = query_in(op.out, op, first.kv_head, first.first_query + i);
    std::fill_n(out, op.head_size, 0.0F);
    float total = 0;
    for (int row = first.partial + i; row < end; row += first.queries) {
      const float weight = std::exp(partial_states_[row].peak - peak);
      total += weight * partial_states_[row].total;
      kernels.add_scaled(out, partial_sums_[row], weight, op.head_size, out);
    }
    finish(out, total, op.head_size, out);
  }
}

void Attention::finish(const float* sums, float total, int head_size, float* out) const {
  workers_.kernels().scale(sums, 1 / total, head_size, out);
  if (packed_) packed_->rotate_result_back(out);
}

}  // namespace impasto::cpu

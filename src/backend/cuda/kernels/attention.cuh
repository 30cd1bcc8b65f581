#pragma once

#include "backend/cuda/attention_plan.hpp"
#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/fast_math.cuh"
#include "backend/cuda/operations.hpp"

// What the attention kernels share. Within a page, a layer is [key or value][head], and offset_in_page() says the rest.
// Scores are kept in units of log 2.

namespace impasto::cuda {

/// Where a running maximum starts. It is finite, so that subtracting it from a masked score gives no NaN.
inline constexpr float kLeastScore = -1e30F;

inline constexpr int kPanelCols = 64;

/// A head is [panel][slot][column], with the packs of a slot swizzled, so that wgmma can read a plain copy of it.
/// One that is no whole number of panels is [slot][column].
__device__ inline int offset_in_page(unsigned head_size, unsigned slot, unsigned col) {
  slot %= kPageSlots;
  if (head_size % kPanelCols != 0) return slot * head_size + col;
  return (col / kPanelCols * kPageSlots + slot) * kPanelCols + (col % kPanelCols ^ slot % 8 * kPack);
}

template <typename T>
__device__ T* keys_of_page(const AttentionOp& op, const StagedAttention& plan, int kv_head, int page) {
  const int64_t head = int64_t{op.layer} * 2 * op.kv_heads + kv_head;
  return static_cast<T*>(plan.pages[page]) + head * kPageSlots * op.head_size;
}

/// Elements from a key to its value.
__device__ inline int value_offset(const AttentionOp& op) { return op.kv_heads * kPageSlots * op.head_size; }

__device__ inline float score_scale(const AttentionOp& op, int row) {
  return op.scale * element_or(op.query_scales, row, 1.0F) * kLog2E;
}

/// Calls launch(size) with the head size, one of the tensor-core kernels', as an integral constant.
template <typename Launch>
void with_head_size(const AttentionOp& op, const Launch& launch) {
  switch (op.head_size) {
    case 64: launch(std::integral_constant<int, 64>{}); break;
    case 128: launch(std::integral_constant<int, 128>{}); break;
    case 256: launch(std::integral_constant<int, 256>{}); break;
    default: launch(std::integral_constant<int, 512>{}); break;
  }
}

/// The share of a block that takes one tile of queries, one key-value head and one split of the keys.
struct TileWork {
  int split;
  int kv_head;
  AttentionTile tile;
  int first_run;
  int end_run;

  static dim3 blocks(const AttentionOp& op, const StagedAttention& plan) {
    return dim3(plan.tile_count * op.kv_heads * plan.splits);
  }

  __device__ TileWork(const AttentionOp& op, const StagedAttention& plan, int run_slots)
      : split(blockIdx.x % plan.splits),
        kv_head(blockIdx.x / plan.splits % op.kv_heads),
        tile(plan.tiles[blockIdx.x / plan.splits / op.kv_heads]) {
    const int runs = ceil_div(tile.keys.end, run_slots) - tile.keys.first / run_slots;
    first_run = tile.keys.first / run_slots + runs * split / plan.splits;
    end_run = tile.keys.first / run_slots + runs * (split + 1) / plan.splits;
  }
};

/// What each split of the keys gives, for a kernel that merges them.
struct Splits {
  Tensor means;                 ///< Like the output, with the rows of split after split. Its heads may be padded.
  float* log_totals = nullptr;  ///< For each row and head of `means`: log2 of the sum of 2^score.
};

/// Joins a pack of the means that splits of the keys gave, each with log2 of its sum of 2^score.
class MergedMeans {
 public:
  __device__ void add(const Floats<kPack>& means, float log_total) {
    const float fade = fast_exp2(most_ - fmaxf(most_, log_total));
    most_ = fmaxf(most_, log_total);
    const float share = fast_exp2(log_total - most_);
    total_ = total_ * fade + share;
#pragma unroll
    for (int i = 0; i < kPack; ++i) sums_[i] = sums_[i] * fade + means[i] * share;
  }

  __device__ bool is_empty() const { return total_ == 0; }
  __device__ float log_total() const { return most_ + log2f(total_); }

  __device__ Floats<kPack> means() const {
    const float gain = __fdividef(1, total_);
    Floats<kPack> x;
#pragma unroll
    for (int i = 0; i < kPack; ++i) x[i] = sums_[i] * gain;
    return x;
  }

 private:
  Floats<kPack> sums_{};
  float most_ = kLeastScore;
  float total_ = 0;
};

/// One column of an attention over some of the keys. Shares are relative to the greatest score.
struct Attended {
  float sum;
  float most;
  float total;

  __device__ float mean() const { return total == 0 ? 0 : sum / total; }
  __device__ float log_total() const { return most + log2f(total); }
};

/// Joins attentions over disjoint keys.
template <int kParts, int kCols>
__device__ Attended merge(const float (&sums)[kParts][kCols], const float (&most)[kParts], const float (&total)[kParts],
                          int col) {
  Attended merged{0, kLeastScore, 0};
#pragma unroll
  for (int part = 0; part < kParts; ++part) merged.most = fmaxf(merged.most, most[part]);
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    const float fade = exp2f(most[part] - merged.most);
    merged.sum += sums[part][col] * fade;
    merged.total += total[part] * fade;
  }
  return merged;
}

/// They are small, but the weights have pushed them out of L2 since the last step.
__device__ inline void prefetch_norms(const AttentionOp& op) {
  prefetch_vector(op.q_norm.weight);
  prefetch_vector(op.k_norm.weight);
  prefetch_vector(op.v_norm.weight);
}

enum class Role : uint8_t { query, key, value };

/// One of the heads of q, k and v, which are counted in that order. Past the last come values that do not exist.
struct HeadRole {
  Role role;
  int head;

  static int count(const AttentionOp& op) { return op.heads + (op.k ? 2 * op.kv_heads : 0); }

  __device__ static HeadRole of(const AttentionOp& op, int index) {
    if (index < op.heads) return {Role::query, index};
    if (index < op.heads + op.kv_heads) return {Role::key, index - op.heads};
    return {Role::value, index - op.heads - op.kv_heads};
  }
};

/// The rotation at one row's position, amplitude included. In shared memory.
template <int kMostSize>
struct alignas(16) Rotation {
  float cosines[kMostSize / 2];
  float sines[kMostSize / 2];

  /// By the whole block. No operation writes positions or frequencies, so it need not wait for its inputs.
  __device__ void compute(const AttentionOp& op, int row) {
    const Tensor& frequencies = op.rope.frequencies;
    for (int i = thread_index(); i < frequencies.cols; i += blockDim.x) {
      float sine;
      float cosine;
      sincosf(static_cast<float>(*address<int>(op.positions, 0, row)) * *address<float>(frequencies, 0, i), &sine,
              &cosine);
      cosines[i] = cosine * op.rope.amplitude;
      sines[i] = sine * op.rope.amplitude;
    }
  }
};

/// One head on its way through step 1. In shared memory.
template <int kMostSize>
struct alignas(16) StagedHead {
  float weighted[kMostSize];
  float gain;

  /// By one warp.
  template <typename T, int kWidth>
  __device__ void stage(const AttentionOp& op, Role role, int row, int head) {
    const Tensor& tensor = role == Role::query ? op.q : role == Role::key ? op.k : op.v;
    const Norm& norm = role == Role::query ? op.q_norm : role == Role::key ? op.k_norm : op.v_norm;
    float squares = 0;
    for (int col = lane_index() * kWidth; col < op.head_size; col += kWarp * kWidth) {
      const Floats<kWidth> weight = load_or<kWidth>(norm.weight, 0, col, 1);
      Floats<kWidth> x = load<kWidth>(address<T>(tensor, row, head * op.head_size + col));
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        squares += x[i] * x[i];
        x[i] *= weight[i];
      }
      store(weighted + col, x);
    }
    squares = warp_sum(squares);
    if (lane_index() == 0) gain = norm.enabled ? rsqrtf(squares / static_cast<float>(op.head_size) + norm.epsilon) : 1;
  }

  /// After a barrier: the normed and rotated elements from `col` on.
  template <int kWidth>
  __device__ Floats<kWidth> finished(const AttentionOp& op, Role role, const Rotation<kMostSize>& rotation,
                                     int col) const {
    Floats<kWidth> x = load<kWidth>(weighted + col);
    const bool is_second = col >= op.rope.pair_distance;
    const int pair = is_second ? col - op.rope.pair_distance : col;
    if (role != Role::value && pair < op.rope.frequencies.cols) {
      const Floats<kWidth> other = load<kWidth>(weighted + (is_second ? pair : pair + op.rope.pair_distance));
      const Floats<kWidth> cosines = load<kWidth>(rotation.cosines + pair);
      const Floats<kWidth> sines = load<kWidth>(rotation.sines + pair);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) x[i] = x[i] * cosines[i] + (is_second ? other[i] : -other[i]) * sines[i];
    }
#pragma unroll
    for (int i = 0; i < kWidth; ++i) x[i] *= gain;
    return x;
  }
};

/// Steps 1 and 2. Rows that see nothing are cleared, unless op.out is absent.
void prepare_plain(const Context& context, const AttentionOp& op, const StagedAttention& plan);

/// Step 3 of the operation, once queries are prepared and keys stored.
void attend_flash(const Context& context, const AttentionOp& op, const StagedAttention& plan);
/// The same, up to the merging of the splits.
void attend_flash_splits(const Context& context, const AttentionOp& op, const StagedAttention& plan,
                         const Splits& splits);
/// One split without tensor cores, in which each row sees its one of `ranges`.
void attend_generic(const Context& context, const AttentionOp& op, const StagedPart& part, const SlotRange* ranges,
                    const Splits& split);

/// All three steps.
void attend_wgmma(const Context& context, const AttentionOp& op, const StagedAttention& plan);
void attend_decode(const Context& context, const AttentionOp& op, const StagedAttention& plan);
void attend_merged(const Context& context, const AttentionOp& op, const StagedPart& part);

}  // namespace impasto::cuda

#include <algorithm>

#include "backend/cuda/kernels/summarize_filters.cuh"
#include "backend/cuda/operations.hpp"
#include "backend/cuda/staging.hpp"

namespace impasto::cuda {
namespace {

constexpr int kGroupBlocksPerProcessor = 5;

struct Pass {
  SummarizeOp op;
  float cap_exponent;  ///< 2 log2(e) / soft_cap.
  const Draw* draws;
  const Adjustment* adjustments;
  GroupSummary* groups;
  Softmax* softmaxes;
  RowSummary* summaries;
  /// For each block of group_kernel, when that writes the probabilities. Zeros until the block has filled it in.
  Softmax* block_softmaxes = nullptr;
  FilterState* filter_states = nullptr;  ///< These two only when some row is filtered.
  float* filter_lists = nullptr;

  __device__ GroupSummary* groups_of(const LogitRow& row, unsigned index) const {
    return groups + size_t{index} * row.groups();
  }
  __device__ RowFilter filter_of(const LogitRow& row, unsigned index, Softmax softmax) const {
    return {row, groups_of(row, index), softmax, filter_states[index], filter_lists + size_t{index} * row.size};
  }

  /// With a cap.
  __device__ float cap(float x) const {
    return op.soft_cap - 2 * op.soft_cap * fast_reciprocal(fast_exp2(x * cap_exponent) + 1);
  }
  __device__ float capped(float x) const { return op.soft_cap != 0 ? cap(x) : x; }
};

__device__ bool is_narrowed(const LogitRow& row) {
  return row.draw.drawable.first > 0 || row.draw.drawable.end < row.size;
}

/// Whether the first kernel leaves the final logits in the row. If not, capping them again is cheaper.
__device__ bool is_rewritten(const SummarizeOp& op, const LogitRow& row) {
  if (row.draw.adjustment_count > 0 || op.allowed.data != nullptr || row.draw.partner >= 0 || is_narrowed(row))
    return true;
  return op.soft_cap != 0 && (op.keep_logits || row.is_filtered() || row.draw.top_count > 0);
}

/// One warp adjusts its group in memory.
__device__ void adjust(const LogitRow& row, const Adjustment* adjustments, int group) {
  adjustments += row.draw.first_adjustment;
  int first = 0;
  for (int end = row.draw.adjustment_count; first < end;) {
    const int middle = (first + end) / 2;
    if (adjustments[middle].token < group * kGroupTokens) {
      first = middle + 1;
    } else {
      end = middle;
    }
  }
  const int end_token = min((group + 1) * kGroupTokens, row.size);
  __syncwarp();
  for (int i = first + lane_index(); i < row.draw.adjustment_count && adjustments[i].token < end_token; i += kWarp) {
    const Adjustment& adjustment = adjustments[i];
    const float x = row.logits[adjustment.token] + adjustment.bias;
    row.logits[adjustment.token] = (x < 0 ? x * adjustment.repetition : x / adjustment.repetition) - adjustment.penalty;
  }
  __syncwarp();
}

/// Applies all that comes after the cap, and leaves the result in the row too.
__device__ void rewrite(const Pass& pass, const LogitRow& row, int group, Floats<kLaneTokens>& x) {
  const SummarizeOp& op = pass.op;
  if (row.draw.partner >= 0) {
    const Floats<kLaneTokens> u = load_group(address<float>(op.unconditional, row.draw.partner), row.size, group);
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) x[i] = pass.capped(u[i]) + row.draw.guidance * (x[i] - pass.capped(u[i]));
  }
#pragma unroll
  for (int i = 0; i < kLaneTokens; i += 4) {
    const int first = token_of(group, i);
    uint32_t allowed = first < row.size ? ~0U : 0;
    if (op.allowed.data != nullptr && allowed != 0) allowed = *address<uint32_t>(op.allowed, blockIdx.y, first / 32);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int token = first + j;
      if ((allowed >> (token % 32) & 1) == 0 || !row.draw.drawable.contains(token) || token >= row.size)
        x[i + j] = -INFINITY;
      if (token < row.size) row.logits[token] = x[i + j];
    }
  }
  if (row.draw.adjustment_count == 0) return;
  adjust(row, pass.adjustments, group);
  x = row.load_group(group);
}

__device__ Floats<kLaneTokens> final_logits(const Pass& pass, const LogitRow& row, int group) {
  Floats<kLaneTokens> x = row.load_group(group);
  if (pass.op.soft_cap != 0) {
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) x[i] = pass.cap(x[i]);
  }
  if (is_rewritten(pass.op, row)) {
    rewrite(pass, row, group, x);
  } else if ((group + 1) * kGroupTokens > row.size) {
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) x[i] = token_of(group, i) < row.size ? x[i] : -INFINITY;
  }
  return x;
}

/// Joins what the lanes hold.
__device__ Softmax warp_softmax(const LogitRow& row, Softmax own) {
  const float best = value_of(__reduce_max_sync(kAllLanes, key_of(own.best)));
  return {best, warp_sum(own.total * row.mass(own.best, best))};
}

/// Tells the row's other blocks about this one's groups.
__device__ void share_softmax(const Pass& pass, const LogitRow& row, Softmax of_group) {
  __shared__ Softmax of_warp[kRowWarps];
  if (lane_index() == 0) of_warp[warp_index()] = of_group;
  __syncthreads();
  if (warp_index() != 0) return;
  const Softmax joined = warp_softmax(row, lane_index() < kRowWarps ? of_warp[lane_index()] : Softmax{-FLT_MAX, 0});
  auto* target = reinterpret_cast<volatile uint64_t*>(pass.block_softmaxes + blockIdx.y * gridDim.x + blockIdx.x);
  if (lane_index() == 0) *target = uint64_t{__float_as_uint(joined.total)} << 32 | __float_as_uint(joined.best);
}

/// Waits for the row's other blocks. Blocks start in order and a whole row of them fits on the device, so they come.
__device__ Softmax await_softmax(const Pass& pass, const LogitRow& row) {
  __shared__ Softmax of_row;
  if (warp_index() == 0) {
    const auto* shared = reinterpret_cast<const volatile uint64_t*>(pass.block_softmaxes + blockIdx.y * gridDim.x);
    const auto read = [&](unsigned block) { return block < gridDim.x ? shared[block] : __float_as_uint(-FLT_MAX); };
    Softmax own{-FLT_MAX, 0};
    for (unsigned block = lane_index(); block < gridDim.x; block += 2 * kWarp) {
      uint64_t pair[2] = {};
      while (pair[0] == 0 || pair[1] == 0) {
        pair[0] = read(block);
        pair[1] = read(block + kWarp);
      }
#pragma unroll
      for (const uint64_t bits : pair) {
        const Softmax other{__uint_as_float(static_cast<uint32_t>(bits)), __uint_as_float(bits >> 32)};
        const float best = fmaxf(own.best, other.best);
        own = {best, own.total * row.mass(own.best, best) + other.total * row.mass(other.best, best)};
      }
    }
    own = warp_softmax(row, own);
    if (lane_index() == 0) of_row = own;
  }
  __syncthreads();
  return of_row;
}

template <typename T>
__device__ void store_probabilities(T* target, const LogitRow& row, const Floats<kLaneTokens>& gaps, float gain,
                                    int group) {
#pragma unroll
  for (int i = 0; i < kLaneTokens; i += 4) {
    const auto p = [&](int j) { return fast_exp2(row.distance(gaps[i + j])) * gain; };
    const uint2 four{pack_pair<T>(p(0), p(1)), pack_pair<T>(p(2), p(3))};
    if (token_of(group, i) < row.size) *reinterpret_cast<uint2*>(target + token_of(group, i)) = four;
  }
}

/// A warp for each group of row y. Unless Probability is void, it holds on to its logits until the row's total is
/// known, which saves reading them again.
template <typename Probability>
__global__ void __launch_bounds__(kRowThreads, kGroupBlocksPerProcessor)
    group_kernel(const __grid_constant__ Pass pass) {
  constexpr bool kWritesProbabilities = !std::is_void_v<Probability>;
  let_next_start();
  const LogitRow row(pass.op, pass.draws, blockIdx.y);
  const int group = static_cast<int>(blockIdx.x) * kRowWarps + warp_index();
  await_inputs();
  if (blockIdx.x == 0 && pass.filter_states != nullptr) pass.filter_states[blockIdx.y].clear();

  Floats<kLaneTokens> gaps = final_logits(pass, row, group);
  GroupSummary summary{best_of(gaps, group)};
  const float best = fmaxf(summary.best.value(), -FLT_MAX);
#pragma unroll
  for (int i = 0; i < kLaneTokens; ++i) {
    gaps[i] = best - gaps[i];
    const float d = row.distance(gaps[i]);
    summary.total += fast_exp2(d);
    summary.weighted += d * fast_exp2(d);
  }
  summary.total = warp_sum(summary.total);
  summary.weighted = warp_sum(summary.weighted);
  if constexpr (kWritesProbabilities) share_softmax(pass, row, {best, summary.total});
  if (row.is_random()) summary.drawn = draw_in_group(row, gaps, group, pass.op.noise_offset);
  if (lane_index() == 0 && group < row.groups()) pass.groups_of(row, blockIdx.y)[group] = summary;

  if constexpr (kWritesProbabilities) {
    const Softmax softmax = await_softmax(pass, row);
    const float gain = row.mass(best, softmax.best) * fast_reciprocal(softmax.total);
    store_probabilities(address<Probability>(pass.op.probabilities, blockIdx.y), row, gaps, gain, group);
  }
}

__global__ void clear_kernel(Softmax* softmaxes, int count) {
  begin_kernel();
  const int index = static_cast<int>(blockIdx.x) * kRowThreads + thread_index();
  if (index < count) softmaxes[index] = {};
}

__global__ void __launch_bounds__(kRowThreads) weigh_kernel(const __grid_constant__ Pass pass) {
  __shared__ Histogram histogram;
  let_next_start();
  const LogitRow row(pass.op, pass.draws, blockIdx.y);
  histogram.clear();
  await_inputs();
  if (!row.is_filtered()) return;
  const Softmax softmax = join_groups(row, pass.groups_of(row, blockIdx.y)).softmax();
  if (blockIdx.x == 0 && thread_index() == 0) pass.filter_states[blockIdx.y].softmax = softmax;
  if (!isnan(softmax.total)) pass.filter_of(row, blockIdx.y, softmax).weigh(histogram);
}

__global__ void __launch_bounds__(kRowThreads) list_kernel(const __grid_constant__ Pass pass) {
  let_next_start();
  const LogitRow row(pass.op, pass.draws, blockIdx.y);
  await_inputs();
  if (!row.is_filtered()) return;
  const Softmax softmax = pass.filter_states[blockIdx.y].softmax;
  if (!isnan(softmax.total)) pass.filter_of(row, blockIdx.y, softmax).list();
}

/// One warp takes the best of all groups again and again, each time putting that group's next best in its place.
__device__ void list_top_tokens(const LogitRow& row, GroupSummary* groups, Softmax softmax, TokenProbability* top) {
  for (int place = 0; place < row.draw.top_count; ++place) {
    Ranked best{};
    for (int group = lane_index(); group < row.groups(); group += kWarp) best.keep_better(groups[group].best);
    best = warp_best(best);
    const int token = min(max(best.id(), 0), row.size - 1);
    const int group = token / kGroupTokens;
    const Floats<kLaneTokens> x = row.load_group(group);
    Ranked next{};
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) {
      const Ranked candidate = Ranked::of(key_of(x[i]), token_of(group, i));
      if (candidate.bits < best.bits && candidate.id() < row.size) next.keep_better(candidate);
    }
    next = warp_best(next);
    if (lane_index() == 0) {
      top[place] = {token, row.mass(best.value(), softmax.best) / softmax.total};
      groups[group].best = next;
    }
    __syncwarp();
  }
}

/// A block for each row.
__global__ void __launch_bounds__(kRowThreads) row_kernel(const __grid_constant__ Pass pass) {
  constexpr int kWords = sizeof(RowSummary) / sizeof(uint32_t);
  __shared__ uint32_t words[kWords];  // The summary, gathered so that it crosses the bus in one piece.
  auto& summary = reinterpret_cast<RowSummary&>(words);
  let_next_start();
  const LogitRow row(pass.op, pass.draws, blockIdx.x);
  GroupSummary* groups = pass.groups_of(row, blockIdx.x);
  if (thread_index() < kWords) words[thread_index()] = 0;
  await_inputs();

  const auto [argmax, total, weighted] = join_groups(row, groups);
  const float best = argmax.value();
  const float entropy = logf(total) - weighted / kLog2E / total;

  float kept_mass = 1;
  Ranked drawn{};
  if (!row.is_random() || isnan(entropy)) {
    drawn = argmax;
  } else if (row.is_filtered()) {
    __shared__ Histogram histogram;
    const RowFilter::Outcome outcome =
        pass.filter_of(row, blockIdx.x, pass.filter_states[blockIdx.x].softmax).settle(histogram, pass.op.noise_offset);
    drawn = outcome.drawn;
    kept_mass = outcome.kept_mass;
  } else {
    for (int i = thread_index(); i < row.groups(); i += kRowThreads) drawn.keep_better(row.draw_of(groups[i], best));
    drawn = block_best(drawn);
  }
  if (warp_index() != 0) return;

  if (lane_index() == 0) {
    float x = best;
    if (drawn.id() != argmax.id()) {
      x = is_rewritten(pass.op, row) ? row.logits[drawn.id()] : pass.capped(row.logits[drawn.id()]);
    }
    summary.argmax = {argmax.id(), 1 / total};
    summary.draw = {drawn.id(), row.mass(x, best) / total};
    summary.entropy = entropy;
    summary.kept_mass = kept_mass;
    pass.softmaxes[blockIdx.x] = {best, total};
  }
  list_top_tokens(row, groups, {best, total}, summary.top);
  __syncwarp();
  auto* target = reinterpret_cast<uint32_t*>(pass.summaries + pass.op.first_draw + blockIdx.x);
  for (int i = lane_index(); i < kWords; i += kWarp) target[i] = words[i];
}

/// For the probabilities that group_kernel cannot write.
__global__ void probability_kernel(const __grid_constant__ Pass pass) {
  let_next_start();
  const LogitRow row(pass.op, pass.draws, blockIdx.y);
  const int col = static_cast<int>(blockIdx.x) * kRowThreads + thread_index();
  await_inputs();
  if (col >= row.size) return;
  const float x = is_rewritten(pass.op, row) ? row.logits[col] : pass.capped(row.logits[col]);
  const Softmax softmax = pass.softmaxes[blockIdx.y];
  store_one(pass.op.probabilities, blockIdx.y, col, row.mass(x, softmax.best) / softmax.total);
}

}  // namespace

void enqueue(const Context& context, const SummarizeOp& op) {
  const int rows = op.logits.rows;
  if (rows == 0) return;
  const int groups = ceil_div(op.logits.cols, kGroupTokens);
  const int blocks = ceil_div(groups, kRowWarps);
  const int processors = context.stream.device().processors;
  const auto grid = [](dim3 size) { return Grid{.blocks = size, .threads = kRowThreads, .prefers_l1 = true}; };
  Pass pass{op,
            op.soft_cap != 0 ? 2 * kLog2E / op.soft_cap : 0,
            context.staging.draws(),
            context.staging.adjustments(),
            context.scratch.take<GroupSummary>(static_cast<size_t>(rows) * groups),
            context.scratch.take<Softmax>(rows),
            context.staging.summaries()};
  if (context.staging.has_filters()) {
    pass.filter_states = context.scratch.take<FilterState>(rows);
    pass.filter_lists = context.scratch.take<float>(static_cast<size_t>(rows) * op.logits.cols);
  }

  const bool fuses = op.probabilities && op.probabilities.dtype != DType::f32 && is_packed(op.probabilities) &&
                     blocks <= processors * kGroupBlocksPerProcessor / 2;
  auto first_kernel = group_kernel<void>;
  if (fuses) {
    first_kernel = op.probabilities.dtype == DType::bf16 ? group_kernel<bf16> : group_kernel<f16>;
    pass.block_softmaxes = context.scratch.take<Softmax>(static_cast<size_t>(rows) * blocks);
    context.stream.launch(clear_kernel, grid(ceil_div(rows * blocks, kRowThreads)), pass.block_softmaxes,
                          rows * blocks);
  }
  context.stream.launch(first_kernel, grid(dim3(blocks, rows)), pass);
  if (pass.filter_states != nullptr) {
    // Few enough that adding up their histograms costs little.
    const dim3 sharers(std::clamp(4 * processors / rows, 1, blocks), rows);
    context.stream.launch(weigh_kernel, grid(sharers), pass);
    context.stream.launch(list_kernel, grid(sharers), pass);
  }
  context.stream.launch(row_kernel, grid(rows), pass);
  if (op.probabilities && !fuses) {
    context.stream.launch(probability_kernel, grid(dim3(ceil_div(op.logits.cols, kRowThreads), rows)), pass);
  }
}

}  // namespace impasto::cuda

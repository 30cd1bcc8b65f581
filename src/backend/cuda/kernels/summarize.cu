#include "backend/cuda/kernels/summarize_filters.cuh"
#include "backend/cuda/operations.hpp"

namespace impasto::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;

/// What turns a row's logits into probabilities.
struct Softmax {
  float best;
  float total;
};

struct Pass {
  SummarizeOp op;
  const Draw* draws;
  const Adjustment* adjustments;
  GroupSummary* groups;
  Softmax* softmaxes;
  RowSummary* summaries;
};

__device__ float capped(const SummarizeOp& op, float x) {
  return op.soft_cap != 0 ? op.soft_cap * tanhf(x * (1 / op.soft_cap)) : x;
}

/// Whether the first kernel leaves the final logits in the row. If not, capping them again is cheaper.
__device__ bool is_rewritten(const SummarizeOp& op, const LogitRow& row) {
  if (row.draw.adjustment_count > 0 || op.allowed.data != nullptr) return true;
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

/// One warp applies the row's bitmask to its group in memory.
__device__ void forbid(const LogitRow& row, const Tensor& allowed, int group) {
  const uint32_t* words = static_cast<const uint32_t*>(allowed.data) + size_t{blockIdx.y} * allowed.stride;
  __syncwarp();
  for (int token = group * kGroupTokens + lane_index(); token < min((group + 1) * kGroupTokens, row.size);
       token += kWarp) {
    if ((words[token / 32] >> (token % 32) & 1) == 0) row.logits[token] = -INFINITY;
  }
  __syncwarp();
}

__device__ Floats<kLaneTokens> final_logits(const Pass& pass, const LogitRow& row, int group) {
  Floats<kLaneTokens> x;
  if (pass.op.soft_cap != 0) {
    x = row.load_group(group);
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) x[i] = token_of(group, i) < row.size ? capped(pass.op, x[i]) : -INFINITY;
    if (!is_rewritten(pass.op, row)) return x;
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) {
      if (token_of(group, i) < row.size) row.logits[token_of(group, i)] = x[i];
    }
  }
  if (row.draw.adjustment_count > 0) adjust(row, pass.adjustments, group);
  if (pass.op.allowed.data != nullptr) forbid(row, pass.op.allowed, group);
  return row.load_group(group);
}

/// The warp's greatest value. A NaN never wins, unless there is nothing else.
__device__ Ranked best_of(const Floats<kLaneTokens>& values, int group) {
  float most = values[0];
#pragma unroll
  for (int i = 1; i < kLaneTokens; ++i) most = fmaxf(most, values[i]);
  int index = 0;
#pragma unroll
  for (int i = kLaneTokens - 1; i >= 0; --i) index = values[i] == most ? i : index;
  return warp_best(Ranked::of(key_of(isnan(most) ? -INFINITY : most), token_of(group, index)));
}

__device__ Ranked draw_from(const LogitRow& row, Floats<kLaneTokens> x, float best, int group) {
#pragma unroll
  for (int i = 0; i < kLaneTokens; i += 4) {
    const RandomWords random = random_block(row.draw.key, token_of(group, i) / 4);
    const uint32_t words[] = {random.x, random.y, random.z, random.w};
#pragma unroll
    for (int j = 0; j < 4; ++j) x[i + j] = (x[i + j] - best) * row.draw_coldness + gumbel(words[j]);
  }
  return best_of(x, group);
}

/// A warp for each group of row y.
__global__ void __launch_bounds__(kThreads) group_kernel(const __grid_constant__ Pass pass) {
  let_next_start();
  const LogitRow row(pass.op, pass.draws, blockIdx.y);
  const int group = static_cast<int>(blockIdx.x) * kWarps + warp_index();
  await_inputs();
  if (group >= row.groups()) return;

  const Floats<kLaneTokens> x = final_logits(pass, row, group);
  GroupSummary summary{best_of(x, group)};
  const float best = fmaxf(summary.best.value(), -FLT_MAX);
#pragma unroll
  for (int i = 0; i < kLaneTokens; ++i) {
    const float d = row.distance(x[i], best);
    const float mass = __expf(d);
    summary.total += mass;
    summary.weighted += d * mass;
  }
  summary.total = warp_sum(summary.total);
  summary.weighted = warp_sum(summary.weighted);
  if (row.is_random() && !row.is_filtered()) summary.drawn = draw_from(row, x, best, group);
  if (lane_index() == 0) pass.groups[size_t{blockIdx.y} * row.groups() + group] = summary;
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
      top[place] = {token, __expf(row.distance(best.value(), softmax.best)) / softmax.total};
      groups[group].best = next;
    }
    __syncwarp();
  }
}

/// A block for each row.
__global__ void __launch_bounds__(kFilterThreads) row_kernel(const __grid_constant__ Pass pass) {
  constexpr int kWords = sizeof(RowSummary) / sizeof(uint32_t);
  __shared__ uint32_t words[kWords];  // The summary, gathered so that it crosses the bus in one piece.
  auto& summary = reinterpret_cast<RowSummary&>(words);
  let_next_start();
  const LogitRow row(pass.op, pass.draws, blockIdx.x);
  GroupSummary* groups = pass.groups + size_t{blockIdx.x} * row.groups();
  if (thread_index() < kWords) words[thread_index()] = 0;
  await_inputs();

  Ranked argmax{};
  for (int i = thread_index(); i < row.groups(); i += kFilterThreads) argmax.keep_better(groups[i].best);
  argmax = block_best(argmax);
  argmax = Ranked::of(argmax.key(), min(argmax.id(), row.size - 1));  // The padding beats a row of NaNs.
  const float best = argmax.value();
  float total = 0;
  float weighted = 0;
  Ranked drawn{};
  for (int i = thread_index(); i < row.groups(); i += kFilterThreads) {
    const GroupSummary group = groups[i];
    const float d = row.distance(group.best.value(), best);
    total += __expf(d) * group.total;
    weighted += __expf(d) * (group.weighted + d * group.total);
    const float score = group.drawn.value() + (group.best.value() - best) * row.draw_coldness;
    drawn.keep_better(Ranked::of(key_of(score), group.drawn.id()));
  }
  total = block_sum(total);
  const float entropy = logf(total) - block_sum(weighted) / total;

  float kept_mass = 1;
  if (!row.is_random() || isnan(entropy)) {
    drawn = argmax;
  } else if (row.is_filtered()) {
    __shared__ Histogram histogram;
    const RowFilter::Outcome outcome = RowFilter(row, groups, best, total, histogram).draw();
    drawn = outcome.drawn;
    kept_mass = outcome.mass / total;
  } else {
    drawn = block_best(drawn);
  }
  if (warp_index() != 0) return;

  if (lane_index() == 0) {
    float x = best;
    if (drawn.id() != argmax.id()) {
      x = is_rewritten(pass.op, row) ? row.logits[drawn.id()] : capped(pass.op, row.logits[drawn.id()]);
    }
    summary.argmax = {argmax.id(), 1 / total};
    summary.draw = {drawn.id(), __expf(row.distance(x, best)) / total};
    summary.entropy = entropy;
    summary.kept_mass = kept_mass;
    pass.softmaxes[blockIdx.x] = {best, total};
  }
  list_top_tokens(row, groups, {best, total}, summary.top);
  __syncwarp();
  auto* target = reinterpret_cast<uint32_t*>(pass.summaries + pass.op.first_draw + blockIdx.x);
  for (int i = lane_index(); i < kWords; i += kWarp) target[i] = words[i];
}

template <int kWidth>
__global__ void probability_kernel(const __grid_constant__ Pass pass) {
  let_next_start();
  const LogitRow row(pass.op, pass.draws, blockIdx.y);
  const int col = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x) * kWidth;
  await_inputs();
  if (col >= row.size) return;
  Floats<kWidth> x = load<kWidth>(row.logits + col);
  const Softmax softmax = pass.softmaxes[blockIdx.y];
  const bool is_final = is_rewritten(pass.op, row);
  const float gain = 1 / softmax.total;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    x[i] = __expf(row.distance(is_final ? x[i] : capped(pass.op, x[i]), softmax.best)) * gain;
  }
  store(pass.op.probabilities, blockIdx.y, col, x);
}

}  // namespace

void enqueue(const Context& context, const SummarizeOp& op) {
  const int rows = op.logits.rows;
  const int groups = ceil_div(op.logits.cols, kGroupTokens);
  const Pass pass{op,
                  context.staging.draws(),
                  context.staging.adjustments(),
                  context.scratch.take<GroupSummary>(static_cast<size_t>(rows) * groups),
                  context.scratch.take<Softmax>(rows),
                  context.staging.summaries()};
  context.stream.launch(
      group_kernel, {.blocks = dim3(ceil_div(groups, kWarps), rows), .threads = kThreads, .prefers_l1 = true}, pass);
  context.stream.launch(row_kernel, {.blocks = dim3(rows), .threads = kFilterThreads, .prefers_l1 = true}, pass);
  if (!op.probabilities) return;

  constexpr int kProbabilityThreads = 256;
  const bool packed = all_packed(op.logits, op.probabilities);
  const dim3 blocks(ceil_div(op.logits.cols, kProbabilityThreads * (packed ? kPack : 1)), rows);
  context.stream.launch(packed ? probability_kernel<kPack> : probability_kernel<1>,
                        {.blocks = blocks, .threads = kProbabilityThreads, .prefers_l1 = true}, pass);
}

}  // namespace impasto::cuda

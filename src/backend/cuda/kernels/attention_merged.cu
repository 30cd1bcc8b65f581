// The parts of an operation that are packed, have sinks, or must leave the rows of other parts alone.
//
// Whichever kernel attends leaves means over splits of the keys. The sinks are one more split. A last kernel merges
// them all and, for TurboQuant, turns the result back.

#include <algorithm>

#include "backend/cuda/kernels/attention_packed.cuh"

namespace impasto::cuda {
namespace {

constexpr int kMostThreads = 512;
constexpr int kLeastSplitsPerTeam = 4;

/// A block takes head y of row x. Each team of its threads has a pack apiece, and takes turns with the others at the
/// splits.
__global__ void __launch_bounds__(kMostThreads)
    finish_kernel(const __grid_constant__ AttentionOp op, const __grid_constant__ StagedPart part, Splits splits,
                  int split_count, int teams) {
  extern __shared__ __align__(16) float team_means[];
  __shared__ NearTables near;
  let_next_start();
  const int row = blockIdx.x;
  const int head = blockIdx.y;
  const int cols = splits.means.cols / op.heads;
  const int team = thread_index() / (cols / kPack);
  const int col = thread_index() % (cols / kPack) * kPack;
  float* team_log_totals = team_means + teams * cols;
  const bool is_idle = part.plan.visible[row].end == 0;
  near.fill(part.packed.values, op.head_size);
  await_inputs();
  if (is_idle) return;

  if (team < teams) {
    MergedMeans merged;
#pragma unroll 4
    for (int split = team; split < split_count; split += teams) {
      const int split_row = split * op.q.rows + row;
      merged.add(load<kPack>(splits.means, split_row, head * cols + col),
                 splits.log_totals[split_row * op.heads + head]);
    }
    store(team_means + team * cols + col, merged.is_empty() ? Floats<kPack>{} : merged.means());
    if (col == 0) team_log_totals[team] = merged.log_total();
  }
  __syncthreads();
  if (team == 0 && teams > 1) {
    MergedMeans merged;
#pragma unroll 4
    for (int other = 0; other < teams; ++other) {
      merged.add(load<kPack>(team_means + other * cols + col), team_log_totals[other]);
    }
    store(team_means + col, merged.means());
  }
  __syncthreads();
  if (part.packed.values.is_turboquant()) {
    if (warp_index() == 0) rotate_head_back(part.packed.values, near, team_means, op.head_size);
    __syncthreads();
  }
  for (int i = thread_index(); i < op.head_size; i += blockDim.x) {
    store_one(op.out, row, head * op.head_size + i, team_means[i]);
  }
}

void finish(const Context& context, const AttentionOp& op, const StagedPart& part, const Splits& splits, int count) {
  const int cols = splits.means.cols / op.heads;
  const int teams = std::clamp(count / kLeastSplitsPerTeam, 1, kMostThreads / (cols / kPack));
  const Grid grid{dim3(op.q.rows, op.heads), round_up(teams * cols / kPack, kWarp), sizeof(float) * teams * (cols + 1)};
  context.stream.launch(finish_kernel, grid, op, part, splits, count, teams);
}

/// Of the prepared queries of packed pages, and of the means.
DType working_dtype(const Context& context, const StagedPart& part) {
  if (part.plan.path == AttentionPath::generic) return DType::f32;
  return part.is_packed() ? DType::f16 : context.dtype;
}

}  // namespace

void attend_merged(const Context& context, const AttentionOp& op, const StagedPart& part) {
  const DType dtype = working_dtype(context, part);
  AttentionOp prepared = op;
  if (!part.clears_idle_rows) prepared.out = {};
  if (part.is_packed()) {
    const Tensor queries = context.scratch.take(dtype, op.q.rows, op.q.cols);
    prepare_packed(context, prepared, part, queries);
    prepared.q = queries;
  } else {
    prepare_plain(context, prepared, part.plan);
  }
  if (part.plan.path == AttentionPath::store_only) return;

  const int count = part.plan.splits + (part.sinks != nullptr ? 1 : 0);
  const int rows = count * op.q.rows;
  const Splits splits{context.scratch.take(dtype, rows, op.heads * round_up(op.head_size, kPack)),
                      context.scratch.take<float>(static_cast<size_t>(rows) * op.heads)};
  switch (part.plan.path) {
    case AttentionPath::packed_few: attend_packed_few(context, prepared, part, splits); break;
    case AttentionPath::packed_flash: attend_packed_flash(context, prepared, part, splits); break;
    case AttentionPath::flash: attend_flash_splits(context, prepared, part.plan, splits); break;
    default: attend_generic(context, prepared, part, part.plan.visible, splits); break;
  }
  if (part.sinks != nullptr) {
    const int first_row = rows - op.q.rows;
    attend_generic(context, prepared, part, part.sinks,
                   {splits.means.row_slice(first_row, op.q.rows), splits.log_totals + first_row * op.heads});
  }
  finish(context, op, part, splits, count);
}

}  // namespace impasto::cuda

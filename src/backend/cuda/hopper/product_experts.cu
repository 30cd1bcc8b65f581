// Both products of the experts in one kernel, so that their weights stream without a pause.
//
// A job is one batch of choices and 128 of its expert's weight rows. Blocks draw jobs from one counter, since memory
// serves some processors faster than others: first all of gate_up, then the shorter ones of down. A job of down waits
// for its batch's jobs of gate_up, which have all been drawn before it. Input rows are gathered from where they lie,
// and no result depends on a choice's place in its batch or on the block that draws it.

#include "backend/cuda/hopper/product_block.cuh"
#include "backend/cuda/kernels/e4m3.cuh"

namespace impasto::cuda {
namespace {

constexpr int kMultipliers = 2 * kWarpgroup;
constexpr int kGatherThreads = 2 * kWarp;
constexpr int kThreads = kMultipliers + 2 * kWarp + kGatherThreads;
constexpr int kRowPacks = kTileRowBytes / kPackBytes;
constexpr int kGatheredRows = kGatherThreads / kRowPacks;

constexpr int kGateUp = 0;
constexpr int kDown = 1;

struct Work {
  TensorMap weight_maps[2];
  TiledProduct products[2];
  int tiles[2];  ///< Per batch.
  int choices_per_row;
  SortedChoices sorted;

  __device__ int* next_job() const { return sorted.counters + sorted.batch_count; }
  /// Counts a batch's finished jobs of gate_up, and then in fp8 the rounding of their results.
  __device__ int* progress(int batch) const { return sorted.counters + batch; }
};

struct Job {
  Tile tile;  ///< The job after the last has no rows.
  int product;
  int batch;
};

/// As measured: gate_up streams faster without a hint, and with one down leaves its results in L2.
__device__ Eviction eviction_of(const Job& job) { return job.product == kDown ? Eviction::first : Eviction::normal; }

/// Brings jobs from the warp that draws them to all the others.
struct JobBoard {
  static constexpr int kSlots = 2;

  struct Slot {
    Job job;
    int in_rows[kMostBatchChoices];
    int choices[kMostBatchChoices];
    Barrier posted;
    Barrier taken;
  };

  Slot slots[kSlots];
  int finished_tiles;

  /// `copy` gets a look at each job's slot before it is given up.
  template <typename Copy, typename Run>
  __device__ void for_each_job(Copy copy, Run run) {
    for (RingPosition at;; at.advance(kSlots)) {
      Slot& slot = slots[at.stage];
      slot.posted.wait(at.parity);
      const Job job = slot.job;
      if (job.tile.input_rows == 0) return;
      copy(slot);
      slot.taken.arrive();
      run(job);
    }
  }
};

__device__ void await_count(const int* counter, int count) {
  for (int seen = 0; seen < count;) {
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
  }
}

/// Behind the weights that are on their way, a miss in L2 takes longer than a whole job of down.
__device__ void prefetch_scales(const TiledProduct& product, const Tile& tile) {
  const int offset = lane_index() * 4;
  const bool is_up = product.gated && offset >= kWgmmaRows;
  const int row = tile.first_weight_row + offset + (is_up ? product.out.cols - kWgmmaRows : 0);
  if (row < product.weights.values.rows) prefetch(product.weights.scales + row);
}

/// False once the jobs have run out.
__device__ bool draw_job(const Work& work, int batches, JobBoard::Slot& slot) {
  int number = lane_index() == 0 ? atomicAdd(work.next_job(), 1) : 0;
  number = __shfl_sync(kAllLanes, number, 0);
  const int index = number < batches * work.tiles[kGateUp] ? kGateUp : kDown;
  if (index == kDown) number -= batches * work.tiles[kGateUp];
  const int batch = number / work.tiles[index];
  if (batch >= batches) {
    if (lane_index() == 0) slot.job = {};
    return false;
  }

  const SortedChoices& sorted = work.sorted;
  const TiledProduct& product = work.products[index];
  const ExpertBatch chosen = sorted.batches[batch];
  int choices[kMostBatchChoices / kWarp];
#pragma unroll
  for (int i = 0, place = lane_index(); i < kMostBatchChoices / kWarp; ++i, place += kWarp) {
    choices[i] = place < sorted.batch_choices ? sorted.choices[batch * sorted.batch_choices + place] : 0;
  }
  if (index == kDown) await_count(work.progress(batch), work.tiles[kGateUp] + (product.in.is_fp8() ? 1 : 0));
#pragma unroll
  for (int i = 0, place = lane_index(); i < kMostBatchChoices / kWarp; ++i, place += kWarp) {
    slot.choices[place] = choices[i];
    slot.in_rows[place] = index == kGateUp ? choices[i] / work.choices_per_row : choices[i];
  }
  const int output = number % work.tiles[index] * (index == kGateUp ? kWgmmaRows : kMostTileWeightRows);
  const Tile tile{chosen.expert * product.out.cols * (index == kGateUp ? 2 : 1) + output, output, 0,
                  ceil_div(product.in.row_bytes(), int{kTileRowBytes}), chosen.count};
  if (lane_index() == 0) slot.job = {tile, index, batch};
  if (product.weights.is_fp8()) prefetch_scales(product, tile);
  return true;
}

__device__ void post_jobs(const Work& work, JobBoard& board) {
  const int batches = *work.sorted.used_batches;
  RingPosition at;
  for (bool has_more = true; has_more; at.advance(JobBoard::kSlots)) {
    JobBoard::Slot& slot = board.slots[at.stage];
    slot.taken.wait(at.parity ^ 1);
    has_more = draw_job(work, batches, slot);
    slot.posted.arrive();
  }
}

/// Rows past the batch are left as they are: what they hold reaches only sums that are not written.
template <typename T>
__device__ void gather_inputs(ProductBlock<T>& block, const Work& work, JobBoard& board) {
  constexpr int kTurns = kMostBatchChoices / kGatheredRows;
  const int thread = thread_index() - (kThreads - kGatherThreads);
  const int first_row = thread / kRowPacks;
  const int pack = thread % kRowPacks;
  const T* rows[kTurns];
  const auto copy_rows = [&](const JobBoard::Slot& slot) {
    const Tensor in = work.products[slot.job.product].in.values;
#pragma unroll
    for (int i = 0; i < kTurns; ++i) rows[i] = address<T>(in, slot.in_rows[first_row + i * kGatheredRows]);
  };
  board.for_each_job(copy_rows, [&](const Job& job) {
    const int cols = work.products[job.product].in.values.cols;
    block.load_input(job.tile, [&](int first_col, uint32_t target, Barrier& filled) {
      const int col = first_col + pack * kPackBytes / static_cast<int>(sizeof(T));
#pragma unroll
      for (int i = 0; i < kTurns; ++i) {
        if (first_row + i * kGatheredRows >= job.tile.input_rows) break;
        copy_async(target + swizzled<kRowPacks>(first_row, pack) + i * kGatheredRows * kTileRowBytes,
                   rows[i] + (col < cols ? col : 0), col < cols);
      }
      filled.arrive_after_copies();
    });
  });
  commit_copies();
  await_copies<0>();
}

/// Tells the other blocks that a job of gate_up is done. In fp8, whoever finishes a batch also rounds its rows.
template <typename T>
__device__ void report_job(const ProductBlock<T>& block, const Work& work, const Job& job, JobBoard& board) {
  const auto count = [&] {
    if (thread_index() > 0) return;
    __threadfence();
    board.finished_tiles = atomicAdd(work.progress(job.batch), 1) + 1;
    __threadfence();
  };
  count();
  if constexpr (std::is_same_v<T, e4m3>) {
    constexpr int kLanes = 8;
    block.sync_multipliers();
    if (board.finished_tiles != work.tiles[kGateUp]) return;
    const int* choices = work.sorted.choices + job.batch * work.sorted.batch_choices;
    for (int first = 0; first < job.tile.input_rows; first += kMultipliers / kLanes) {
      const int place = first + thread_index() / kLanes;
      round_row<kLanes>(work.products[kGateUp].out, work.products[kDown].in,
                        place < job.tile.input_rows ? choices[place] : -1);
    }
    block.sync_multipliers();
    count();
  }
}

template <typename T>
__device__ void multiply_jobs(ProductBlock<T>& block, const Work& work, JobBoard& board) {
  RowPlace place;
  const auto copy_place = [&](const JobBoard::Slot& slot) {
    place = {slot.in_rows[thread_index() % kMostBatchChoices], slot.choices[thread_index() % kMostBatchChoices]};
  };
  board.for_each_job(copy_place, [&](const Job& job) {
    const TiledProduct& product = work.products[job.product];
    if (job.tile.input_rows <= 32) {
      block.template multiply<32>(product, job.tile, place);
    } else if (job.tile.input_rows <= 64) {
      block.template multiply<64>(product, job.tile, place);
    } else {
      block.template multiply<kMostBatchChoices>(product, job.tile, place);
    }
    if (job.product == kGateUp) report_job(block, work, job, board);
  });
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 1)
    experts_kernel(const __grid_constant__ Work work, const __grid_constant__ BlockLayout layout) {
  __shared__ JobBoard board;
  let_next_start();
  if (thread_index() < JobBoard::kSlots) {
    board.slots[thread_index()].posted.init(kWarp);
    board.slots[thread_index()].taken.init(kThreads - kWarp);
    prefetch_map(work.weight_maps[thread_index()]);
  }
  ProductBlock<T> block(layout, kGatherThreads);
  await_inputs();

  const int loader = block.loader_index();
  if (loader < 0) {
    multiply_jobs(block, work, board);
  } else if (loader == 0) {
    post_jobs(work, board);
  } else if (loader == 1) {
    board.for_each_job([](const JobBoard::Slot&) {},
                       [&](const Job& job) {
                         if (lane_index() == 0) {
                           block.load_weights(work.products[job.product], work.weight_maps[job.product], job.tile,
                                              eviction_of(job));
                         }
                         __syncwarp();
                       });
  } else {
    gather_inputs(block, work, board);
  }
}

}  // namespace

void multiply_expert_tiles(Stream& stream, const TiledProduct& gate_up, const TiledProduct& down,
                           const SortedChoices& sorted) {
  const BlockLayout layout(kMostTileWeightRows, sorted.batch_choices, kMostSharedBytes);
  const Work work{
      .weight_maps = {map_of(gate_up.weights, kWgmmaRows), map_of(down.weights, kWgmmaRows)},
      .products = {gate_up, down},
      .tiles = {ceil_div(gate_up.out.cols, layout.outputs(true)), ceil_div(down.out.cols, layout.outputs(false))},
      .choices_per_row = gate_up.out.rows / gate_up.in.values.rows,
      .sorted = sorted};
  with_element_type(gate_up.in, [&]<typename T>(T) {
    stream.launch(experts_kernel<T>, {dim3(stream.device().processors), kThreads, layout.shared_bytes()}, work, layout);
  });
}

}  // namespace impasto::cuda

#pragma once

#include <algorithm>
#include <functional>

#include "backend/cuda/hopper/product_results.cuh"
#include "backend/cuda/hopper/tma.cuh"
#include "backend/cuda/hopper/wgmma.cuh"

// What the dense and the experts' kernels share.
//
// A block stays on its processor and takes tile after tile. Weights are the `a` of wgmma and input rows its `b`, so a
// handful of rows wastes nothing. Both pass through a ring, a step of 128 bytes per row at a time. One warp fills in
// the weights, and does not wait for earlier kernels; others fill in the input. One or two warpgroups, which come first
// in the block, multiply 64 weight rows each. The first half of a gated tile is gate rows and the second their up rows.

namespace impasto::cuda {

inline constexpr int kMostStages = 16;
/// It leaves the small kernels before and after a product room to start beside it.
inline constexpr size_t kMostSharedBytes = size_t{216} << 10;

struct Tile {
  int first_weight_row;
  int first_output;
  int first_step;
  int end_step;
  int input_rows;
};

/// The input row that a multiplying thread looks up for the others: the one with its own index in the tile.
struct RowPlace {
  int in = 0;
  int out = 0;
};

/// The ring follows it.
struct alignas(kTileAlignment) ProductShared {
  TileResults results;
  Barrier filled[kMostStages];
  Barrier emptied[kMostStages];
};

struct BlockLayout {
  int weight_rows;
  int stage_bytes;
  int stages;

  BlockLayout(int tile_weight_rows, int tile_input_rows, size_t most_bytes)
      : weight_rows(tile_weight_rows),
        stage_bytes((tile_weight_rows + tile_input_rows) * kTileRowBytes),
        stages(std::min(static_cast<int>((most_bytes - kFixedBytes) / stage_bytes), int{kMostStages})) {}

  size_t shared_bytes() const { return kFixedBytes + static_cast<size_t>(stages) * stage_bytes; }
  constexpr int multipliers() const { return weight_rows / kWgmmaRows * kWarpgroup; }
  constexpr int outputs(bool gated) const { return gated ? weight_rows / 2 : weight_rows; }

 private:
  static constexpr size_t kFixedBytes = kTileAlignment + sizeof(ProductShared);
};

inline TensorMap map_of(const Factor& factor, int tile_rows) {
  const Tensor& values = factor.values;
  return make_tensor_map(values.data, factor.element_bytes(),
                         {{static_cast<size_t>(values.cols), 0, kTileRowBytes / factor.element_bytes()},
                          {static_cast<size_t>(values.rows), factor.stride_bytes(), tile_rows}});
}

/// One thread's view of its block.
template <typename T>
class ProductBlock {
 public:
  /// All threads construct it together. `input_arrivals` come at each stage besides that of the weights.
  __device__ ProductBlock(const BlockLayout& layout, int input_arrivals)
      : layout_(layout), shared_(aligned_shared<ProductShared>()) {
    if (thread_index() < layout.stages) {
      shared_.filled[thread_index()].init(1 + input_arrivals);
      shared_.emptied[thread_index()].init(layout.multipliers() / kWarp);
      publish_barriers();
    }
    __syncthreads();
  }

  /// Negative for the warps that multiply.
  __device__ int loader_index() const {
    return __shfl_sync(kAllLanes, warp_index(), 0) - layout_.multipliers() / kWarp;
  }

  __device__ void sync_multipliers() const { sync_named(1, layout_.multipliers()); }

  /// The map's tiles are half of the block's. `stored_col` tells where in a row a step's first column is.
  template <typename StoredCol = std::identity>
  __device__ void load_weights(const TiledProduct& product, const TensorMap& map, const Tile& tile, Eviction eviction,
                               StoredCol stored_col = {}) {
    const int half_bytes = layout_.weight_rows / 2 * kTileRowBytes;
    const int second_row = tile.first_weight_row + (product.gated ? product.out.cols : layout_.weight_rows / 2);
    fill_stages(tile, [&](int col, uint32_t stage, Barrier& filled) {
      filled.arrive_and_expect(2 * half_bytes);
      load_tile(stage, map, stored_col(col), tile.first_weight_row, filled, eviction);
      load_tile(stage + half_bytes, map, stored_col(col), second_row, filled, eviction);
    });
  }

  /// Calls `load(col, target, barrier)` for each step, once there is room.
  template <typename Load>
  __device__ void load_input(const Tile& tile, Load load) {
    fill_stages(tile, [&](int col, uint32_t stage, Barrier& filled) {
      load(col, stage + layout_.weight_rows * kTileRowBytes, filled);
    });
  }

  /// Multiplies a tile of at most kRows input rows, and writes its results.
  template <int kRows>
  __device__ void multiply(const TiledProduct& product, const Tile& tile, RowPlace place) {
    const Extras extras = fetch_extras(product, tile, place);
    float sums[kRows / 2] = {};
    accumulate<kRows>(tile, sums);
    share(extras, thread_index() < tile.input_rows ? place.out : TileResults::kNoRow);
#pragma unroll 1
    for (int first = 0; first < tile.input_rows; first += kTurnRows) {
      shared_.results.take<kRows>(sums, first);
      sync_multipliers();
      shared_.results.write<kIsFp8>(product, layout_.outputs(product.gated), tile.first_output, first);
      sync_multipliers();
    }
  }

 private:
  static constexpr bool kIsFp8 = std::is_same_v<T, e4m3>;
  static constexpr int kStepCols = kTileRowBytes / sizeof(T);

  struct Extras {
    float weight_scale = 1;
    float bias = 0;
    float input_scale = 1;
  };

  __device__ uint32_t stage_address() const { return shared_address(&shared_ + 1) + at_.stage * layout_.stage_bytes; }

  template <typename Fill>
  __device__ void fill_stages(const Tile& tile, Fill fill) {
#pragma unroll 1
    for (int step = tile.first_step; step < tile.end_step; ++step, at_.advance(layout_.stages)) {
      shared_.emptied[at_.stage].wait(at_.parity ^ 1);
      fill(step * kStepCols, stage_address(), shared_.filled[at_.stage]);
    }
  }

  template <int kRows>
  __device__ void accumulate(const Tile& tile, float (&sums)[kRows / 2]) {
    const uint32_t own_weights = warpgroup_index() * kWgmmaRows * kTileRowBytes;
    int previous = -1;
#pragma unroll 1
    for (int step = tile.first_step; step < tile.end_step; ++step, at_.advance(layout_.stages)) {
      const Operand weights = Operand::of_rows(stage_address() + own_weights);
      const Operand input = Operand::of_rows(stage_address() + layout_.weight_rows * kTileRowBytes);
      shared_.filled[at_.stage].wait(at_.parity);
      begin_products();
#pragma unroll
      for (int byte = 0; byte < kTileRowBytes; byte += kWgmmaDepthBytes) {
        Wgmma<T, kRows>::multiply(sums, weights + byte, input + byte, true);
      }
      commit_products();
      await_products<1>();
      if (previous >= 0 && lane_index() == 0) shared_.emptied[previous].arrive();
      previous = at_.stage;
    }
    await_products<0>();
    pin(sums);
    if (lane_index() == 0) shared_.emptied[previous].arrive();
  }

  /// Thread t reads for weight row t and input row t of the tile.
  __device__ Extras fetch_extras(const TiledProduct& product, const Tile& tile, RowPlace place) const {
    Extras extras;
    const int outputs = layout_.outputs(product.gated);
    const int offset = thread_index() & (outputs - 1);
    if (thread_index() < layout_.weight_rows && tile.first_output + offset < product.out.cols) {
      const int row = tile.first_weight_row + offset + (thread_index() >= outputs ? product.out.cols : 0);
      if (kIsFp8) extras.weight_scale = product.weights.scales[row];
      if (product.bias != nullptr && tile.first_step == 0) extras.bias = product.bias[row];
    }
    if (kIsFp8 && thread_index() < tile.input_rows) extras.input_scale = __ldcg(product.in.scales + place.in);
    return extras;
  }

  __device__ void share(const Extras& extras, int out_row) {
    TileResults& results = shared_.results;
    if (thread_index() < layout_.weight_rows) {
      results.weight_scales[thread_index()] = extras.weight_scale;
      results.biases[thread_index()] = extras.bias;
    }
    results.input_scales[thread_index()] = extras.input_scale;
    results.out_rows[thread_index()] = out_row;
  }

  const BlockLayout& layout_;
  ProductShared& shared_;
  RingPosition at_;
};

/// Calls `launch` with a value of the type that the factors are of.
template <typename Launch>
void with_element_type(const Factor& factor, Launch launch) {
  if (factor.is_fp8()) {
    launch(e4m3{});
  } else if (factor.values.dtype == DType::bf16) {
    launch(bf16{});
  } else {
    launch(f16{});
  }
}

}  // namespace impasto::cuda

// Attention of many queries over packed pages. The block decodes one run of keys and values at a time into shared
// memory, for the flash kernel's warps, while the codes of the next are under way.

#include "backend/cuda/kernels/attention_codes.cuh"
#include "backend/cuda/kernels/attention_flash.cuh"

namespace impasto::cuda {
namespace {

constexpr int kUnit = 32;

template <int kSize>
__device__ void decode_tile(const SideDecoder& decoder, const std::byte* runs, int run_bytes, std::byte* tile) {
  using S = FlashShape<kSize>;
  static_assert(S::kKeys * kSize / kUnit % S::kThreads == 0);
  const int bits = decoder.side().bits;
  const int key = thread_index() % S::kKeys;
  const std::byte* run = runs + key / kRunSlots * run_bytes;
#pragma unroll 1
  for (int unit = thread_index() / S::kKeys; unit < kSize / kUnit; unit += S::kThreads / S::kKeys) {
    const Quads<kSize, 1, kUnit> quads(decoder.side(), run, {key % kRunSlots}, unit);
    const PairFactors factors = decoder.factors_of_slot(run, key % kRunSlots, unit * kUnit);
    auto* target = reinterpret_cast<uint4*>(tile + key * S::kRowBytes + unit * kUnit * sizeof(f16));
    decoder.with_decoding([&](auto decode) {
#pragma unroll
      for (int i = 0; i < kUnit / kPack; ++i) {
        const uint32_t a = quads.of[0][2 * i];
        const uint32_t b = quads.of[0][2 * i + 1];
        target[i] = {decode(a, a >> bits, factors), decode(a >> 2 * bits, a >> 3 * bits, factors),
                     decode(b, b >> bits, factors), decode(b >> 2 * bits, b >> 3 * bits, factors)};
      }
    });
  }
}

template <int kSize>
__global__ void __launch_bounds__(FlashShape<kSize>::kThreads)
    packed_flash_kernel(const __grid_constant__ AttentionOp op, const __grid_constant__ StagedPart part,
                        Splits splits) {
  using S = FlashShape<kSize>;
  constexpr int kRuns = S::kKeys / kRunSlots;
  extern __shared__ __align__(128) std::byte shared[];
  __shared__ LevelTable tables[2];
  let_next_start();
  const PackedPages& pages = part.packed;
  const TileWork work(op, part.plan, S::kKeys);
  tables[0].fill(pages.keys);
  tables[1].fill(pages.values);
  const SideDecoder keys(pages, pages.keys, tables[0]);
  const SideDecoder values(pages, pages.values, tables[1]);
  await_inputs();
  if (work.tile.queries == 0) return;

  auto* exchange = reinterpret_cast<float4*>(shared);
  std::byte* key_tile = shared + S::kExchangeBytes;
  std::byte* value_tile = key_tile + S::kRunBytes;
  std::byte* codes = value_tile + S::kRunBytes;
  const auto copy = [&](int step) {
    if (step >= work.end_run) return;
    copy_runs(codes, run_of(op, part, work.kv_head, step * kRuns), kRuns * pages.run_bytes, thread_index(),
              S::kThreads);
    commit_copies();
  };

  copy(work.first_run);
  WarpAttention<f16, kSize> attention(op, part.plan, work.tile, work.kv_head);
  const bool has_queries = attention.first_query() < work.tile.queries;
  for (int step = work.first_run; step < work.end_run; ++step) {
    await_copies<0>();
    __syncthreads();
    decode_tile<kSize>(keys, codes, pages.run_bytes, key_tile);
    decode_tile<kSize>(values, codes, pages.run_bytes, value_tile);
    __syncthreads();
    copy(step + 1);
    if (has_queries) attention.score(shared_address(key_tile), exchange);
    if constexpr (S::kHalves > 1) __syncthreads();
    if (has_queries) attention.gather(shared_address(value_tile), exchange, step * S::kKeys);
  }
  attention.write(op, splits, work.split);
}

template <int kSize>
void launch(const Context& context, const AttentionOp& op, const StagedPart& part, const Splits& splits) {
  using S = FlashShape<kSize>;
  static_assert(packed_flash_bytes(kSize, 0) == S::kExchangeBytes + 2 * S::kRunBytes);
  const Grid grid{TileWork::blocks(op, part.plan), S::kThreads, packed_flash_bytes(kSize, part.packed.run_bytes)};
  context.stream.launch(packed_flash_kernel<kSize>, grid, op, part, splits);
}

}  // namespace

void attend_packed_flash(const Context& context, const AttentionOp& op, const StagedPart& part, const Splits& splits) {
  with_head_size(op, [&](auto size) { launch<size()>(context, op, part, splits); });
}

}  // namespace impasto::cuda

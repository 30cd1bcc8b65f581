#include <algorithm>

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/utility.hpp"
#include "core/random.hpp"

namespace impasto::cuda {
namespace {

constexpr int kThreads = 256;
constexpr size_t kCopiesPerLaunch = 16;
constexpr int kReadsPerThread = 8;

struct Copies {
  Copy list[kCopiesPerLaunch];
};

unsigned blocks_for(size_t threads) { return static_cast<unsigned>(ceil_div<size_t>(threads, kThreads)); }

__device__ size_t global_thread() { return size_t{blockIdx.x} * kThreads + threadIdx.x; }

__global__ void copy_kernel(const __grid_constant__ Copies copies) {
  await_inputs();
  const Copy& copy = copies.list[blockIdx.y];
  const size_t first = global_thread() * sizeof(uint4);
  if (first + sizeof(uint4) <= copy.bytes) {
    *reinterpret_cast<uint4*>(copy.target + first) = *reinterpret_cast<const uint4*>(copy.source + first);
  }
  // The odd bytes get a thread each, since every read crosses the bus.
  const size_t odd = copy.bytes / sizeof(uint4) * sizeof(uint4) + global_thread();
  if (odd < copy.bytes) copy.target[odd] = copy.source[odd];
}

__global__ void convert_kernel(Tensor source, Tensor target) {
  await_inputs();
  const auto col = static_cast<int>(global_thread());
  if (col < source.cols) store_one(target, 0, col, load_one(source, 0, col));
}

__global__ void random_kernel(Tensor target, size_t count, float half_width, uint64_t seed) {
  await_inputs();
  const size_t block = global_thread();
  const RandomKey key{seed, static_cast<uint32_t>(block >> 32), 0, RandomPurpose::weights};
  const RandomWords random = random_block(key, static_cast<uint32_t>(block));
  const uint32_t words[] = {random.x, random.y, random.z, random.w};
  target.data = static_cast<std::byte*>(target.data) + block * 4 * size_of(target.dtype);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (block * 4 + i < count) store_one(target, 0, i, (2 * to_unit(words[i]) - 1) * half_width);
  }
}

__global__ void read_kernel(uint4* packs, size_t count) {
  begin_kernel();
  uint32_t mixed = 0;
#pragma unroll
  for (int i = 0; i < kReadsPerThread; ++i) {
    const size_t index = (size_t{blockIdx.x} * kReadsPerThread + i) * kThreads + threadIdx.x;
    const uint4 pack = packs[min(index, count - 1)];
    mixed ^= pack.x ^ pack.y ^ pack.z ^ pack.w;
  }
  if (mixed == 1) __nanosleep(0);  // Any effect will do to keep the loads.
}

__global__ void clock_kernel(uint64_t* target) {
  begin_kernel();
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  *target = now;
}

}  // namespace

void copy_all(Stream& stream, std::span<const Copy> copies) {
  for (size_t first = 0; first < copies.size(); first += kCopiesPerLaunch) {
    const size_t count = std::min(kCopiesPerLaunch, copies.size() - first);
    Copies batch{};
    size_t longest = 0;
    for (size_t i = 0; i < count; ++i) {
      batch.list[i] = copies[first + i];
      longest = std::max(longest, batch.list[i].bytes);
    }
    const dim3 blocks(blocks_for(ceil_div(longest, sizeof(uint4))), static_cast<unsigned>(count));
    stream.launch(copy_kernel, {blocks, kThreads}, batch);
  }
}

void convert(Stream& stream, const Tensor& source, const Tensor& target) {
  stream.launch(convert_kernel, {blocks_for(source.cols), kThreads}, source, target);
}

void fill_random(Stream& stream, const Tensor& target, float deviation, uint64_t seed) {
  const size_t count = target.elements();
  stream.launch(random_kernel, {blocks_for(ceil_div<size_t>(count, 4)), kThreads}, target, count, deviation * sqrtf(3),
                seed);
}

void read_through(Stream& stream, const Tensor& tensor) {
  const size_t count = tensor.elements() * size_of(tensor.dtype) / sizeof(uint4);
  const unsigned blocks = blocks_for(ceil_div<size_t>(count, kReadsPerThread));
  stream.launch(read_kernel, {.blocks = blocks, .threads = kThreads, .prefers_l1 = true},
                static_cast<uint4*>(tensor.data), count);
}

void read_clock(Stream& stream, uint64_t* target) { stream.launch(clock_kernel, {1, 1}, target); }

const void* any_kernel() { return reinterpret_cast<const void*>(clock_kernel); }

}  // namespace impasto::cuda

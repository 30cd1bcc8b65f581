#include <algorithm>
#include <cstdint>

#include "backend/cuda/device.hpp"
#include "backend/cuda_bitmask.hpp"

namespace impasto {
namespace {

/// It only writes, and only where a token is forbidden, so the logits are never read.
template <typename Bits>
__global__ void bitmask_kernel(Tensor logits, Tensor words, Bits minus_infinity) {
  const size_t token = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (token >= static_cast<size_t>(logits.cols)) return;
  const bool is_listed = token / 32 < static_cast<size_t>(words.cols);
  for (size_t row = blockIdx.y; row < static_cast<size_t>(logits.rows); row += gridDim.y) {
    const uint32_t word = is_listed ? static_cast<const uint32_t*>(words.data)[row * words.stride + token / 32] : 0;
    if ((word >> (token % 32) & 1) == 0) static_cast<Bits*>(logits.data)[row * logits.stride + token] = minus_infinity;
  }
}

}  // namespace

void apply_bitmask_on_cuda(Tensor logits, Tensor words, void* stream) {
  constexpr unsigned kThreads = 512;
  constexpr int kMostRowBlocks = 16;
  if (logits.elements() == 0) return;
  const dim3 blocks(cuda::ceil_div<unsigned>(logits.cols, kThreads), std::min(logits.rows, kMostRowBlocks));
  auto* const queue = static_cast<cudaStream_t>(stream);
  if (logits.dtype == DType::f32) {
    bitmask_kernel<uint32_t><<<blocks, kThreads, 0, queue>>>(logits, words, 0xFF800000);
  } else {
    bitmask_kernel<uint16_t>
        <<<blocks, kThreads, 0, queue>>>(logits, words, logits.dtype == DType::f16 ? 0xFC00 : 0xFF80);
  }
  cuda::check(cudaGetLastError(), "applying a token bitmask");
  if (queue == nullptr) cuda::check(cudaStreamSynchronize(queue), "applying a token bitmask");
}

}  // namespace impasto

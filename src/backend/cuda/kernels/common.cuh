#pragma once

#include <cstdint>
#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "backend/cuda/alignment.hpp"
#include "backend/cuda/device.hpp"
#include "backend/ops.hpp"

namespace impasto::cuda {

using bf16 = __nv_bfloat16;
using f16 = __half;

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFF;
inline constexpr float kLog2E = 1.4426950408889634F;

__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ inline int warp_index() { return static_cast<int>(threadIdx.x / kWarp); }

// Overlapping launches, as Stream describes them. Before sm_90 there are none, and these do nothing.

/// Lets the next kernel start, once every block of this one has said so.
__device__ inline void let_next_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Waits until the kernels before this one have finished.
__device__ inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// The opening of a kernel that has nothing to do early.
__device__ inline void begin_kernel() {
  let_next_start();
  await_inputs();
}

/// Safe before await_inputs(), even for memory that is still being written.
__device__ inline void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

/// The same for a run of whole packs. Only overlapping launches call for it, so it does nothing before sm_90.
__device__ inline void prefetch_run([[maybe_unused]] const void* address, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

/// The whole block prefetches an f32 vector, which may be absent.
__device__ inline void prefetch_vector(const Tensor& vector) {
  constexpr int kFloatsPerSector = 8;
  for (int col = thread_index() * kFloatsPerSector; col < vector.cols; col += blockDim.x * kFloatsPerSector) {
    prefetch(static_cast<const float*>(vector.data) + col);
  }
}

// Loads and stores of one element or one pack, as floats.

template <int kCount>
struct Floats {
  float values[kCount];

  __device__ float& operator[](int index) { return values[index]; }
  __device__ float operator[](int index) const { return values[index]; }
};

template <typename T>
__device__ T* address(const Tensor& tensor, int row, int col = 0) {
  return static_cast<T*>(tensor.data) + static_cast<int64_t>(row) * tensor.stride + col;
}

/// Element `index` of an optional vector.
template <typename T>
__device__ T element_or(const Tensor& vector, int index, T absent) {
  return vector.data != nullptr ? static_cast<const T*>(vector.data)[index] : absent;
}

template <typename T>
__device__ uint32_t pack_pair(float low, float high) {
  if constexpr (std::is_same_v<T, bf16>) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

template <typename T>
__device__ float2 unpack_pair(uint32_t pair) {
  if constexpr (std::is_same_v<T, bf16>) {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
  } else {
    return __half22float2(reinterpret_cast<const __half2&>(pair));
  }
}

template <typename T>
__device__ Floats<kPack> unpack(uint4 bits) {
  const float2 a = unpack_pair<T>(bits.x);
  const float2 b = unpack_pair<T>(bits.y);
  const float2 c = unpack_pair<T>(bits.z);
  const float2 d = unpack_pair<T>(bits.w);
  return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
}

template <typename T>
__device__ uint4 pack(const Floats<kPack>& x) {
  return {pack_pair<T>(x[0], x[1]), pack_pair<T>(x[2], x[3]), pack_pair<T>(x[4], x[5]), pack_pair<T>(x[6], x[7])};
}

__device__ inline Floats<kPack> join(float4 a, float4 b) { return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}}; }

template <int kCount, typename T>
__device__ Floats<kCount> load(const T* source) {
  static_assert(kCount == 1 || kCount == kPack);
  if constexpr (kCount == 1) {
    return {{static_cast<float>(*source)}};
  } else if constexpr (std::is_same_v<T, float>) {
    return join(reinterpret_cast<const float4*>(source)[0], reinterpret_cast<const float4*>(source)[1]);
  } else {
    return unpack<T>(*reinterpret_cast<const uint4*>(source));
  }
}

template <int kCount, typename T>
__device__ void store(T* target, const Floats<kCount>& x) {
  if constexpr (kCount == 1) {
    *target = static_cast<T>(x[0]);
  } else if constexpr (std::is_same_v<T, float>) {
    reinterpret_cast<float4*>(target)[0] = {x[0], x[1], x[2], x[3]};
    reinterpret_cast<float4*>(target)[1] = {x[4], x[5], x[6], x[7]};
  } else {
    *reinterpret_cast<uint4*>(target) = pack<T>(x);
  }
}

/// From a tensor of any floating-point type.
template <int kCount>
__device__ Floats<kCount> load(const Tensor& tensor, int row, int col) {
  if (tensor.dtype == DType::f32) return load<kCount>(address<float>(tensor, row, col));
  if (tensor.dtype == DType::bf16) return load<kCount>(address<bf16>(tensor, row, col));
  return load<kCount>(address<f16>(tensor, row, col));
}

template <int kCount>
__device__ void store(const Tensor& tensor, int row, int col, const Floats<kCount>& x) {
  if (tensor.dtype == DType::f32) {
    store(address<float>(tensor, row, col), x);
  } else if (tensor.dtype == DType::bf16) {
    store(address<bf16>(tensor, row, col), x);
  } else {
    store(address<f16>(tensor, row, col), x);
  }
}

__device__ inline float load_one(const Tensor& tensor, int row, int col) { return load<1>(tensor, row, col)[0]; }
__device__ inline void store_one(const Tensor& tensor, int row, int col, float x) { store<1>(tensor, row, col, {{x}}); }

/// From an optional f32 tensor; past its last column, it counts as absent.
template <int kCount>
__device__ Floats<kCount> load_or(const Tensor& tensor, int row, int col, float absent) {
  Floats<kCount> x;
#pragma unroll
  for (int i = 0; i < kCount; ++i) x[i] = absent;
  if (col < tensor.cols) x = load<kCount>(address<float>(tensor, row, col));
  return x;
}

// Reductions. Every thread takes part and gets the result.

template <int kLanes = kWarp, typename T>
__device__ T warp_sum(T value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

template <int kLanes = kWarp>
__device__ float warp_max(float value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

/// `reduce_warp` must treat zero as nothing.
template <typename T, typename Reduce>
__device__ T block_reduce(T value, Reduce reduce_warp) {
  __shared__ T of_warp[kWarp];
  value = reduce_warp(value);
  if (lane_index() == 0) of_warp[warp_index()] = value;
  __syncthreads();
  value = lane_index() < blockDim.x / kWarp ? of_warp[lane_index()] : T{};
  __syncthreads();
  return reduce_warp(value);
}

__device__ inline float block_sum(float value) {
  return block_reduce(value, [](float x) { return warp_sum(x); });
}

template <typename T>
struct Scan {
  T before;  ///< The sum over the threads below this one.
  T total;
};

template <typename T>
__device__ Scan<T> block_scan(T value) {
  __shared__ T of_warp[kWarp];
  T inclusive = value;
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T lower = __shfl_up_sync(kAllLanes, inclusive, distance);
    if (lane_index() >= distance) inclusive += lower;
  }
  if (lane_index() == kWarp - 1) of_warp[warp_index()] = inclusive;
  __syncthreads();
  const T of_lane = lane_index() < blockDim.x / kWarp ? of_warp[lane_index()] : T{};
  __syncthreads();
  return {inclusive - value + warp_sum(lane_index() < warp_index() ? of_lane : T{}), warp_sum(of_lane)};
}

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

__device__ inline float activate(Activation activation, float x) {
  if (activation == Activation::none) return x;
  // GELU's (1 + tanh(y)) / 2 is sigmoid(2 y).
  const float gate = activation == Activation::silu ? x : 1.5957691216057308F * (x + 0.044715F * x * x * x);
  return __fdividef(x, 1 + expf(-gate));
}

}  // namespace impasto::cuda

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backend/cuda/stream.hpp"
#include "core/tensor.hpp"

// Kernels that serve the back end itself, and no operation.

namespace impasto::cuda {

/// Both ends are aligned to 16 bytes, and either may be in pinned memory.
struct Copy {
  std::byte* target = nullptr;
  const std::byte* source = nullptr;
  size_t bytes = 0;
};

/// For small copies a kernel is quicker than the copy engine, which has to hand over to the processors.
void copy_all(Stream& stream, std::span<const Copy> copies);

/// Between two vectors of any floating-point types.
void convert(Stream& stream, const Tensor& source, const Tensor& target);

/// Fills a dense tensor with uniform values of mean 0.
void fill_random(Stream& stream, const Tensor& target, float deviation, uint64_t seed);

/// Reads a dense tensor of whole packs, to no end but the time it takes.
void read_through(Stream& stream, const Tensor& tensor);

/// Writes the device's time in nanoseconds, once the kernels before have finished.
void read_clock(Stream& stream, uint64_t* target);

/// For asking the runtime which code it has loaded.
const void* any_kernel();

}  // namespace impasto::cuda

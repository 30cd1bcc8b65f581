#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <type_traits>

#include <cuda_runtime_api.h>

namespace impasto::cuda {

/// Throws an Error unless `status` is success. `doing` completes "while ...".
void check(cudaError_t status, const char* doing);

/// Owns a handle of the CUDA runtime's.
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

struct Device {
  std::string name;
  int processors = 0;
  size_t shared_bytes = 0;  ///< The most shared memory that one block may have.
  /// Whether the kernels that were loaded have sm_90's clusters and overlapping launches. The chip alone does not
  /// tell: it may be running the PTX of an older one.
  bool has_sm90 = false;
  bool is_hopper = false;  ///< Then, and only then, the kernels in hopper/ can run.
};

/// The first visible GPU. Throws an Error that says why there is none that this build can use.
Device open_device();

template <typename T>
constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace impasto::cuda

#pragma once

#include <array>
#include <cstddef>
#include <type_traits>
#include <unordered_set>

#include "backend/cuda/device.hpp"

namespace impasto::cuda {

struct Grid {
  dim3 blocks;
  int threads = 0;
  size_t shared_bytes = 0;
  int cluster = 1;  ///< Blocks per cluster, along x.
  /// Kernels can share a processor only if they split its memory alike between L1 and shared, so all take the most
  /// shared memory. One that streams far more than the caches hold through plain loads is better off with L1.
  bool prefers_l1 = false;
};

/// A queue of kernels.
///
/// From sm_90 on, a kernel starts while those before it still run. It must call await_inputs() before it reads what
/// they write, before it writes anything, and before it ends.
class Stream {
 public:
  /// The blocks of an urgent stream are the first to get a processor.
  explicit Stream(Device device, bool is_urgent = false);

  const Device& device() const { return device_; }
  cudaStream_t handle() const { return handle_.get(); }

  /// An empty grid launches nothing.
  template <typename... Parameters>
  void launch(void (*kernel)(Parameters...), const Grid& grid, std::type_identity_t<Parameters>... arguments) {
    std::array<void*, sizeof...(Parameters)> pointers{&arguments...};
    launch_untyped(reinterpret_cast<const void*>(kernel), grid, pointers.data());
  }

  /// Makes the next kernel start only once everything before it has finished.
  void fence() { may_overlap_ = false; }
  /// Makes the next kernel also come after all that has been launched on `other`.
  void follow(Stream& other);
  void wait();

 private:
  void launch_untyped(const void* kernel, const Grid& grid, void** arguments);
  void configure(const void* kernel, const Grid& grid);

  Device device_;
  Owned<cudaStream_t> handle_{nullptr, cudaStreamDestroy};
  Owned<cudaEvent_t> latest_{nullptr, cudaEventDestroy};
  std::unordered_set<const void*> configured_;
  bool may_overlap_ = false;
};

}  // namespace impasto::cuda

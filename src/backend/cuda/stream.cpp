#include "backend/cuda/stream.hpp"

#include <utility>

namespace impasto::cuda {

Stream::Stream(Device device, bool is_urgent) : device_(std::move(device)) {
  cudaStream_t handle = nullptr;
  check(cudaStreamCreateWithPriority(&handle, cudaStreamNonBlocking, is_urgent ? -1 : 0), "creating a stream");
  handle_.reset(handle);
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating a stream");
  latest_.reset(event);
}

void Stream::follow(Stream& other) {
  check(cudaEventRecord(other.latest_.get(), other.handle()), "joining two streams");
  check(cudaStreamWaitEvent(handle(), other.latest_.get()), "joining two streams");
  may_overlap_ = other.may_overlap_;
}

void Stream::wait() {
  fence();
  check(cudaStreamSynchronize(handle()), "running on the GPU");
}

void Stream::configure(const void* kernel, const Grid& grid) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  const auto most_dynamic = static_cast<int>(device_.shared_bytes - attributes.sharedSizeBytes);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most_dynamic), "loading a kernel");
  if (!grid.prefers_l1) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
          "loading a kernel");
  }
  configured_.insert(kernel);
}

void Stream::launch_untyped(const void* kernel, const Grid& grid, void** arguments) {
  if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return;
  if (!configured_.contains(kernel)) configure(kernel, grid);

  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (may_overlap_) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  }
  const cudaLaunchConfig_t config{.gridDim = grid.blocks,
                                  .blockDim = dim3(grid.threads),
                                  .dynamicSmemBytes = grid.shared_bytes,
                                  .stream = handle(),
                                  .attrs = attributes.data(),
                                  .numAttrs = count};
  check(cudaLaunchKernelExC(&config, kernel, arguments), "launching a kernel");
  may_overlap_ = device_.has_sm90;
}

}  // namespace impasto::cuda

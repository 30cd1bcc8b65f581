#include "backend/cuda/device.hpp"

#include "backend/cuda/kernels/utility.hpp"
#include "core/error.hpp"

namespace impasto::cuda {
namespace {

void require_driver() {
  int version = 0;
  if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0) {
    fail(ErrorKind::device, "CUDA needs an NVIDIA driver, and this machine has none");
  }
  if (version / 1000 < CUDART_VERSION / 1000) {
    fail(ErrorKind::device, "the NVIDIA driver supports CUDA {} and this build needs {}; update the driver",
         version / 1000, CUDART_VERSION / 1000);
  }
}

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or cuBLAS would take it for its own.
  if (status == cudaErrorMemoryAllocation) {
    fail(ErrorKind::out_of_resources, "the GPU ran out of memory while {}; free some, or use a smaller model", doing);
  }
  fail(ErrorKind::device, "CUDA failed while {}: {}", doing, cudaGetErrorString(status));
}

Device open_device() {
  require_driver();
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorNoDevice) fail(ErrorKind::device, "CUDA finds no GPU; check CUDA_VISIBLE_DEVICES");
  check(status, "looking for a GPU");

  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0), "reading the GPU's properties");
  const std::string name = static_cast<const char*>(properties.name);
  const int architecture = properties.major * 10 + properties.minor;
  if (architecture < 80) {
    fail(ErrorKind::unsupported, "the CUDA back end needs sm_80 or later, and the {} is sm_{}", name, architecture);
  }

  cudaFuncAttributes kernel{};
  const cudaError_t loaded = cudaFuncGetAttributes(&kernel, any_kernel());
  if (loaded == cudaErrorNoKernelImageForDevice || loaded == cudaErrorInvalidDeviceFunction) {
    fail(ErrorKind::unsupported, "this build has no CUDA code for the {}; build with -DCMAKE_CUDA_ARCHITECTURES={}",
         name, architecture);
  }
  check(loaded, "loading the kernels");
  const bool has_sm90 = kernel.ptxVersion >= 90;
  return {name, properties.multiProcessorCount, properties.sharedMemPerBlockOptin, has_sm90,
          has_sm90 && architecture == 90};
}

}  // namespace impasto::cuda

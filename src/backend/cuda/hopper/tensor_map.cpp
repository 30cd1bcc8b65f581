#include "backend/cuda/hopper/tensor_map.hpp"

#include <array>

#include "backend/cuda/device.hpp"
#include "core/error.hpp"

namespace impasto::cuda {
namespace {

constexpr size_t kMostAxes = 5;

/// Found through the runtime, so that the program starts on a machine with no driver.
decltype(&cuTensorMapEncodeTiled) find_encoder() {
  constexpr const char* kName = "cuTensorMapEncodeTiled";
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  const cudaError_t status = cudaGetDriverEntryPointByVersion(kName, &function, 12000, cudaEnableDefault, nullptr);
#else
  const cudaError_t status = cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault, nullptr);
#endif
  check(status, "looking for a function of the driver's");
  if (function == nullptr) fail(ErrorKind::device, "the NVIDIA driver lacks {}; update the driver", kName);
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

CUtensorMapDataType type_of_size(size_t bytes) {
  if (bytes == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  return bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
}

}  // namespace

TensorMap make_tensor_map(const void* data, size_t element_bytes, std::initializer_list<MapAxis> axes) {
  static const auto encode = find_encoder();
  std::array<cuuint64_t, kMostAxes> sizes{};
  std::array<cuuint64_t, kMostAxes> strides{};
  std::array<cuuint32_t, kMostAxes> tile{};
  const std::array<cuuint32_t, kMostAxes> steps{1, 1, 1, 1, 1};
  cuuint32_t rank = 0;
  for (const MapAxis& axis : axes) {
    sizes.at(rank) = axis.size;
    strides.at(rank) = axis.stride_bytes;
    tile.at(rank++) = axis.tile;
  }
  TensorMap map{};
  const CUresult status =
      encode(&map, type_of_size(element_bytes), rank, const_cast<void*>(data), sizes.data(), &strides[1], tile.data(),
             steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail(ErrorKind::device, "CUDA failed while describing a tensor's tiles: error {}", static_cast<int>(status));
  }
  return map;
}

}  // namespace impasto::cuda

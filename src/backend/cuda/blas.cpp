#include "backend/cuda/blas.hpp"

#include <bit>
#include <cstdint>

#include "backend/cuda/blas_library.hpp"
#include "core/error.hpp"

// cuBLAS is column-major, so it sees every tensor transposed and computes out^T = weight * in^T.

namespace impasto::cuda {
namespace {

constexpr size_t kWorkspaceBytes = size_t{32} << 20;

void check_blas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::out_of_resources : ErrorKind::device, "cuBLAS failed: {}",
       blas_library().describe_status(status));
}

cudaDataType blas_type(DType dtype) {
  switch (dtype) {
    case DType::f16: return CUDA_R_16F;
    case DType::bf16: return CUDA_R_16BF;
    default: return CUDA_R_32F;
  }
}

cublasLtMatrixLayoutOpaque_t layout_of(const Tensor& tensor) {
  cublasLtMatrixLayoutOpaque_t layout{};
  check_blas(blas_library().init_layout(&layout, sizeof layout, blas_type(tensor.dtype), tensor.cols, tensor.rows,
                                        tensor.stride));
  return layout;
}

cublasLtMatmulDescOpaque_t description_of(const Product& product) {
  cublasLtMatmulDescOpaque_t description{};
  check_blas(blas_library().init_product(&description, sizeof description, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  const cublasOperation_t operation = product.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  check_blas(blas_library().set_product(&description, CUBLASLT_MATMUL_DESC_TRANSA, &operation, sizeof operation));
  return description;
}

uint32_t alignment_of(const Tensor& tensor) {
  return uint32_t{1} << std::countr_zero(reinterpret_cast<uintptr_t>(tensor.data) |
                                         tensor.stride * size_of(tensor.dtype) | 256U);
}

cublasLtMatmulPreferenceOpaque_t preference_for(const Product& product) {
  cublasLtMatmulPreferenceOpaque_t preference{};
  check_blas(blas_library().init_preference(&preference, sizeof preference));
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_blas(blas_library().set_preference(&preference, attribute, &value, sizeof value));
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(product.weight));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(product.in));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(product.out));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(product.out));
  return preference;
}

}  // namespace

Blas::Blas(Allocator& allocator, Stream& stream) : stream_(stream), workspace_(allocator.allocate(kWorkspaceBytes)) {
  check_blas(blas_library().create(&handle_));
}

Blas::~Blas() { blas_library().destroy(handle_); }

void Blas::multiply(const Product& product) {
  if (product.out.elements() == 0) return;
  const BlasLibrary& blas = blas_library();
  auto description = description_of(product);
  auto preference = preference_for(product);
  auto weight = layout_of(product.weight);
  auto in = layout_of(product.in);
  auto out = layout_of(product.out);

  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  check_blas(blas.choose_algorithm(handle_, &description, &weight, &in, &out, &out, &preference, 1, &choice, &found));
  if (found == 0) check_blas(CUBLAS_STATUS_NOT_SUPPORTED);

  const float kept = product.accumulate ? 1 : 0;
  check_blas(blas.multiply(handle_, &description, &product.scale, product.weight.data, &weight, product.in.data, &in,
                           &kept, product.out.data, &out, product.out.data, &out, &choice.algo, workspace_.get(),
                           kWorkspaceBytes, stream_.handle()));
}

}  // namespace impasto::cuda

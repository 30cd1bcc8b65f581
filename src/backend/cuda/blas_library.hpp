#pragma once

#include <cublasLt.h>

namespace impasto::cuda {

/// The entry points of cuBLASLt. They are looked up at run time, so that the program starts where it is absent.
struct BlasLibrary {
  decltype(&cublasLtCreate) create;
  decltype(&cublasLtDestroy) destroy;
  decltype(&cublasLtGetStatusString) describe_status;
  decltype(&cublasLtMatmulDescInit_internal) init_product;
  decltype(&cublasLtMatmulDescSetAttribute) set_product;
  decltype(&cublasLtMatrixLayoutInit_internal) init_layout;
  decltype(&cublasLtMatmulPreferenceInit_internal) init_preference;
  decltype(&cublasLtMatmulPreferenceSetAttribute) set_preference;
  decltype(&cublasLtMatmulAlgoGetHeuristic) choose_algorithm;
  decltype(&cublasLtMatmul) multiply;
};

/// Loads the library once, for the life of the process. Throws an Error when it is not found.
const BlasLibrary& blas_library();

}  // namespace impasto::cuda

#pragma once

#include "backend/cuda/memory.hpp"
#include "backend/cuda/stream.hpp"

struct cublasLtContext;

namespace impasto::cuda {

/// out = scale * in * weight, with the weight transposed unless it says otherwise. Sums are in float32.
struct Product {
  Tensor in;  ///< Of the weight's type.
  Tensor weight;
  bool transposed = true;
  float scale = 1;
  bool accumulate = false;
  Tensor out;  ///< Of the weight's type, or f32.
};

/// Matrix products through cuBLASLt.
class Blas {
 public:
  Blas(Allocator& allocator, Stream& stream);
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  void multiply(const Product& product);

 private:
  Stream& stream_;
  Buffer workspace_;
  cublasLtContext* handle_ = nullptr;
};

}  // namespace impasto::cuda

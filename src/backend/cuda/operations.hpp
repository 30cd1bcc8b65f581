#pragma once

#include "backend/cuda/blas.hpp"
#include "backend/cuda/memory.hpp"
#include "backend/cuda/stream.hpp"
#include "backend/ops.hpp"

namespace impasto::cuda {

class Staging;

/// What an operation launches its kernels with.
struct Context {
  DType dtype;  ///< Of weights, activations and the cache.
  Stream& stream;
  Scratch& scratch;
  Blas& blas;
  const Staging& staging;
};

void enqueue(const Context& context, const EmbedOp& op);
void enqueue(const Context& context, const CopyRowsOp& op);
void enqueue(const Context& context, const NormOp& op);
void enqueue(const Context& context, const CombineOp& op);
void enqueue(const Context& context, const LinearOp& op);
void enqueue(const Context& context, const MixOp& op);
void enqueue(const Context& context, const AttentionOp& op);
void enqueue(const Context& context, const RouteOp& op);
void enqueue(const Context& context, const ExpertsOp& op);
void enqueue(const Context& context, const SummarizeOp& op);

/// norm(in) in the activation type, in scratch memory.
Tensor normalized(const Context& context, const Tensor& in, const Norm& norm);

}  // namespace impasto::cuda

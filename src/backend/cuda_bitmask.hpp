#pragma once

#include "core/tensor.hpp"

namespace impasto {

/// core/bitmask.hpp's apply_bitmask for each row of arrays on the current GPU, which no Backend need own.
/// It queues the work on `stream`, a cudaStream_t; with none it waits until the work is done.
void apply_bitmask_on_cuda(Tensor logits, Tensor words, void* stream);

}  // namespace impasto

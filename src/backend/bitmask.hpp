#pragma once

#include "core/tensor.hpp"

// Token bitmasks on memory that no Backend owns. Logit t of a row becomes -infinity unless bit t % 32 of word t / 32
// of that row of `words` (i32) is there and set.

namespace impasto {

void apply_bitmask_on_cpu(Tensor logits, Tensor words);

/// Queues the work on a cudaStream_t of the current device.
void apply_bitmask_on_cuda(Tensor logits, Tensor words, void* stream);

}  // namespace impasto

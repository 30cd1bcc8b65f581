#pragma once

#include <memory>

#include "decode/decoder.hpp"
#include "decode/reply.hpp"
#include "decode/task.hpp"

namespace impasto {

/// Masked diffusion: the reply starts as mask tokens, and is filled in and emitted block by block.
std::unique_ptr<Decoder> make_masked_decoder(const Task& task, Reply& reply);

}  // namespace impasto

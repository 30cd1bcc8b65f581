#pragma once

#include <memory>

#include "decode/decoder.hpp"
#include "decode/reply.hpp"
#include "decode/task.hpp"

namespace impasto {

/// Block diffusion: a canvas of random ids is denoised until it is stable, emitted, and encoded onto the cache.
std::unique_ptr<Decoder> make_block_decoder(const Task& task, Reply& reply);

}  // namespace impasto

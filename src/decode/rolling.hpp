#pragma once

#include <memory>

#include "decode/decoder.hpp"
#include "decode/reply.hpp"
#include "decode/task.hpp"

namespace impasto {

/// The rolling canvas: every step denoises one canvas, commits its confident front and slides on past it.
std::unique_ptr<Decoder> make_rolling_decoder(const Task& task, Reply& reply);

}  // namespace impasto

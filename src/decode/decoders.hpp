#pragma once

#include <memory>

#include "decode/decoder.hpp"
#include "decode/reply.hpp"
#include "decode/task.hpp"

namespace impasto {

/// Refuses options that do not go together, or not with this model. The task and the reply must outlive the decoder.
std::unique_ptr<Decoder> make_decoder(DecoderKind kind, const Task& task, Reply& reply);

}  // namespace impasto

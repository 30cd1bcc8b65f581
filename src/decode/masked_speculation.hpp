#pragma once

#include <memory>

#include "decode/masked_settings.hpp"
#include "decode/reply.hpp"

namespace impasto {

/// Nemotron's linear speculation: one bidirectional pass drafts a window, and one causal pass checks it. Every token
/// that it emits is the causal pass's own draw, so the draft changes only the speed.
std::unique_ptr<Decoder> make_self_speculative_decoder(const Task& task, Reply& reply, const MaskedSettings& settings);

}  // namespace impasto

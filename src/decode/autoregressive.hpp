#pragma once

#include <memory>

#include "decode/decoder.hpp"
#include "decode/reply.hpp"
#include "decode/task.hpp"

namespace impasto {

/// One token per step, and one more for each right guess from Task::drafts or the constraint.
/// The filters act on the model's own distribution, and the temperature comes after them.
std::unique_ptr<Decoder> make_autoregressive_decoder(const Task& task, Reply& reply);

}  // namespace impasto

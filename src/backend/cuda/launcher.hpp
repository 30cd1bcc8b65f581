#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "backend/cuda/operations.hpp"
#include "backend/program.hpp"

namespace impasto::cuda {

/// Launches a program's operations, with neighbours sharing kernels where they can. Branches that do not depend on each
/// other run side by side, the lesser one on `side`.
void launch_all(const Context& context, Stream& side, std::span<const Op> ops);

/// An operation is reported for its own kernels, and for at most two row chains.
inline constexpr size_t kMostMarksPerStep = 3;

/// The same one after the other, for a profile. `launched` is told which operation the latest kernels were mostly for.
void launch_in_turn(const Context& context, std::span<const Op> ops, const std::function<void(size_t)>& launched);

}  // namespace impasto::cuda

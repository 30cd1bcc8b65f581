#pragma once

#include <span>

#include "backend/kv_format.hpp"
#include "backend/kv_turboquant.hpp"

namespace impasto::test {

/// Replaces one head's key or value with what a packed page makes of it.
///
/// An element that lies all but exactly between two codes may get either from a back end, whose arithmetic is float32.
/// This returns how far, as a length, such choices can take the result. Most often there are none, and it is 0.
/// `is_exact` says that the back end starts from the very same numbers.
double pack_and_unpack(const KvFormat& format, KvSide side, DType cache, bool is_exact, std::span<double> head);

}  // namespace impasto::test

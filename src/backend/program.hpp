#pragma once

#include <cstddef>
#include <variant>
#include <vector>

#include "backend/kv_layout.hpp"
#include "backend/media_ops.hpp"
#include "backend/ops.hpp"
#include "backend/sampling.hpp"

namespace impasto {

using Op = std::variant<EmbedOp, CopyRowsOp, NormOp, CombineOp, LinearOp, MixOp, AttentionOp, RouteOp, ExpertsOp,
                        SummarizeOp, MapOp, RotateOp, ConvolveOp, GroupNormOp, LocalAttentionOp>;

/// Bytes [offset, offset + size) of Program::input_bytes, to be copied to `target` before the first operation.
struct Input {
  void* target = nullptr;
  size_t offset = 0;
  size_t size = 0;

  bool operator==(const Input&) const = default;
};

/// One pass over a flat batch, as data. From one decoding step to the next, `ops` and `inputs` stay equal and only the
/// rest changes, which is what lets a GPU replay the step as a graph.
struct Program {
  std::vector<Op> ops;
  std::vector<Input> inputs;  ///< Few: neighbours are merged. Targets and offsets are multiples of 16.

  std::vector<std::byte> input_bytes;
  std::vector<KvLayout> layouts;  ///< Those that no operation names may be empty.
  std::vector<Draw> draws;
  std::vector<Adjustment> adjustments;
};

}  // namespace impasto

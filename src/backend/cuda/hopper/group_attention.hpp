#pragma once

#include <vector>

#include "backend/cuda/attention_plan.hpp"
#include "backend/cuda/stream.hpp"

// Attention among long plain groups, which reads keys and values where the products left them and needs no pages.

namespace impasto::cuda {

inline constexpr int kGroupTileQueries = 128;

/// Tiles whose queries are rows of one head, and whose keys are rows too. None if the kernel does not suit.
std::vector<AttentionTile> cut_group_tiles(const AttentionShape& shape, const KvLayout& layout, const Device& device);

void attend_groups(Stream& stream, const AttentionOp& op, const StagedAttention& plan);

}  // namespace impasto::cuda

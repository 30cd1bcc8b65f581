#include <algorithm>

#include "backend/cuda/hopper/group_attention.hpp"

namespace impasto::cuda {

std::vector<AttentionTile> cut_group_tiles(const AttentionShape& shape, const KvLayout& layout, const Device& device) {
  constexpr int kMostSize = 256;
  const bool is_long = shape.query_rows >= kGroupTileQueries * std::ssize(layout.segments);
  if (!layout.is_plain_groups || !device.is_hopper || !shape.packed || shape.head_size > kMostSize || !is_long)
    return {};
  std::vector<AttentionTile> tiles;
  for (const Segment& group : layout.segments) {
    for (int row = 0; row < group.rows; row += kGroupTileQueries) {
      tiles.push_back(
          {group.first_row + row, std::min(kGroupTileQueries, group.rows - row), layout.visible[group.first_row]});
    }
  }
  return tiles;
}

}  // namespace impasto::cuda

#include "models/towers/qwen_patches.hpp"

#include "models/towers/tower_parts.hpp"

namespace impasto {

QwenPatches::QwenPatches(const Config& vision_config, int usual_size)
    : size(read_small_size(vision_config, "patch_size", usual_size)),
      frames(read_small_size(vision_config, "temporal_patch_size", 2)),
      merge(read_small_size(vision_config, "spatial_merge_size", 2)) {}

std::array<int, 2> QwenPatches::place(int index, int width) const {
  const int token = index / per_token();
  return {token / width * merge + index / merge % merge, token % width * merge + index % merge};
}

QwenArrayNames QwenArrayNames::of(MediaKind kind) {
  if (kind == MediaKind::video) return {"pixel_values_videos", "video_grid_thw"};
  return {"pixel_values", "image_grid_thw"};
}

}  // namespace impasto

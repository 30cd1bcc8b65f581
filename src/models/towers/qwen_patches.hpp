#pragma once

#include <array>

#include "core/config.hpp"
#include "impasto/types.hpp"

namespace impasto {

/// How Qwen-VL cuts up a picture, or a few frames at once. A token is a square block of patches.
struct QwenPatches {
  QwenPatches(const Config& vision_config, int usual_size);

  int token_side() const { return size * merge; }
  int per_token() const { return merge * merge; }
  /// The numbers in a patch: for each channel and frame, its pixels.
  int values() const { return 3 * frames * size * size; }
  /// The line and column of a patch, in a picture `width` tokens wide. Patches are counted token after token.
  std::array<int, 2> place(int index, int width) const;

  int size;
  int frames;
  int merge;
};

/// What transformers calls the arrays of a picture or a video.
struct QwenArrayNames {
  static QwenArrayNames of(MediaKind kind);

  const char* pixels;
  const char* grid;
};

}  // namespace impasto

#pragma once

#include <vector>

#include "core/config.hpp"
#include "models/feed_forward.hpp"

namespace impasto::image {

/// Flux2Transformer2DModel, under the checkpoint's names.
struct KleinWeights {
  struct Attention {
    Linear to_qkv;
    Norm norm_q;
    Norm norm_k;
    Linear to_out;
  };

  /// What a double block has for the text, and again for the pictures.
  struct Stream {
    Attention attn;
    Mlp ff;
  };

  struct DoubleBlock {
    Stream text;
    Stream image;
  };

  /// Attention and a feed-forward side by side, whose results `attn.to_out` takes together.
  struct SingleBlock {
    Attention attn;
    Linear to_mlp;
  };

  int heads = 0;
  int head_size = 0;
  float epsilon = 0;
  float rope_theta = 0;
  std::vector<int> axes;  ///< How much of a head turns by each of: picture, line, column and place in the text.

  Linear x_embedder;
  Linear context_embedder;
  Linear time_in;
  Linear time_out;
  /// Shared by all blocks, in units of the width: 6 for the pictures, 6 for the text, 3 for single blocks, 2 at the
  /// end.
  Linear modulations;
  std::vector<DoubleBlock> double_blocks;
  std::vector<SingleBlock> single_blocks;
  Linear proj_out;

  static KleinWeights load(const Config& config, const Weights& root);

  int width() const { return heads * head_size; }
  int blocks() const { return static_cast<int>(double_blocks.size() + single_blocks.size()); }
};

}  // namespace impasto::image

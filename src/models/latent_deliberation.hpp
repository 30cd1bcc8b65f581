#pragma once

#include <cstddef>
#include <vector>

#include "core/config.hpp"
#include "models/weights.hpp"

namespace impasto {

/// Modilify's small recurrent transformer. Once per step it updates a latent for each position of the canvas and a few
/// memory slots, and gives the context that conditions the decoder.
class LatentDeliberation {
 public:
  /// The numbers that it takes for each row, as Canvas::features.
  static constexpr int kFeatures = 11;

  struct Sizes {
    int canvas = 0;
    int hidden = 0;  ///< The trunk's width.
    int latent = 0;
    int slots = 0;
    int heads = 0;
    int window = 0;
  };

  /// The parts of a Canvas::state.
  struct State {
    Tensor pages;  ///< One to a row: the memory's, then the canvas's. Scratch memory will not do, as it may hold NaNs.
    Tensor history;  ///< The decoder's normalized output, which the caller stores.
    Tensor latents;
    Tensor memory;
  };

  /// Its attentions take three of a program's layouts, from `first_layout` on.
  LatentDeliberation(const Config& config, const Weights& weights, int canvas_length, int hidden, int first_layout);

  size_t state_floats() const;
  State state_of(const Canvas& canvas) const;

  /// The context for all canvas rows of the batch, given their scaled embeddings.
  Tensor operator()(Pass& pass, Tensor embeddings) const;

 private:
  struct MultiheadAttention {
    Linear in_proj;  // q, k and v in one matrix, of which a cross-attention takes a part for each of its inputs
    Linear out_proj;
  };

  struct FeedForward {
    Norm norm;
    Linear up;
    Linear down;

    void add_to(Pass& pass, Tensor x) const;
  };

  struct Block {
    Norm state_norm;
    Norm observation_norm;
    Linear temporal_update;
    MultiheadAttention local_attention;
    Norm memory_address_norm;
    Norm memory_value_norm;
    MultiheadAttention token_memory_attention;
    FeedForward token_ff;
    MultiheadAttention memory_token_attention;
    FeedForward memory_ff;
    Norm stored_token_norm;
    Norm stored_memory_norm;
  };

  /// Where the projections that an attention takes its q, k and v from are.
  struct Projections {
    Tensor q;
    Tensor k;
    Tensor v;
  };

  /// The rows of all canvases, and the slots of all their memories.
  struct Rows {
    Tensor latents;
    Tensor memory;
    Tensor identity;
  };

  Block load_block(const Weights& weights) const;
  void lay_out(Pass& pass) const;
  Tensor recall_rows(Pass& pass, Tensor State::* part, int width) const;
  Rows recall(Pass& pass) const;
  Tensor observe(Pass& pass, Tensor embeddings) const;
  void run_block(Pass& pass, const Block& block, Tensor observation, const Rows& rows) const;
  Tensor attend(Pass& pass, int pattern, const Projections& from) const;
  void store(Pass& pass, const Rows& rows) const;

  Sizes sizes_;
  int first_layout_;
  Linear heavy_projection_;
  Linear embedding_projection_;
  Linear scalar_projection_;
  Tensor slot_identity_;
  std::vector<Block> blocks_;
  Norm output_norm_;
  Linear output_projection_;
};

}  // namespace impasto

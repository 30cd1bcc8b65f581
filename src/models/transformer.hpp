#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/config.hpp"
#include "models/attention.hpp"
#include "models/feed_forward.hpp"
#include "models/multi_rope.hpp"
#include "models/network.hpp"

namespace impasto {

/// The sizes that Llama's config.json gives, which most families took over.
struct TransformerSizes {
  int vocabulary = 0;
  int hidden = 0;
  int layers = 0;
  int context = 0;
  Heads heads;
  float epsilon = 0;

  /// The fields of `fallback` that are not 0 are the family's defaults.
  static TransformerSizes read(const Config& config, const TransformerSizes& fallback);
};

int read_layer_count(const Config& config, std::string_view key, std::optional<int> fallback = {});

struct TransformerLayer {
  Norm input_layernorm;
  Attention self_attn;
  Norm post_attention_layernorm;
  std::optional<Mlp> mlp;  ///< Beside experts, this is the shared expert.
  std::optional<Experts> experts;

  /// The second half of the layer, in place.
  void add_feed_forward(Pass& pass, Tensor x) const;
};

/// The pre-norm transformer of Llama. The families that differ from it only in their parts fill one in.
class Transformer : public Network {
 public:
  explicit Transformer(const TransformerSizes& sizes) : shape_{sizes.vocabulary, sizes.context} {}

  const NetworkShape& shape() const override { return shape_; }
  void forward(Pass& pass) const override;
  Trunk trunk() const override;

  /// Adds a layer, and gives it a place in the cache. A window of 0 is full attention.
  void add_layer(TransformerLayer layer, int window = 0);

  const Matrix* embed_tokens = nullptr;
  Norm norm;
  Linear lm_head;
  std::optional<MultiRope> multi_rope;  ///< For a family that places media on three axes.

 protected:
  std::span<const TransformerLayer> layers() const { return layers_; }
  void set_state_floats(size_t count) { shape_.state_floats = count; }

 private:
  NetworkShape shape_;
  std::vector<TransformerLayer> layers_;
};

/// The head that `tie_word_embeddings` calls for: the embedding table itself, or `lm_head`.
Linear load_head(const Weights& root, bool is_tied, const Matrix& embed_tokens);

/// The module that holds `embed_tokens` and `layers`, wherever an export nests it.
Weights find_text_model(const Weights& root);

}  // namespace impasto

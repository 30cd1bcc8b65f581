#pragma once

#include <span>
#include <vector>

#include "core/config.hpp"
#include "models/towers/tower_pass.hpp"
#include "models/weights.hpp"

namespace impasto {

struct SiglipSizes {
  int image = 0;  ///< The side of the square that it takes, in pixels.
  int patch = 0;
  int hidden = 0;
  int inner = 0;
  int heads = 0;
  int layers = 0;
  float epsilon = 1e-6F;
  /// x * sigmoid(1.702 x) in place of GELU's approximation by tanh.
  bool has_quick_gelu = false;

  /// `usual` is what the family's code assumes where the config is silent.
  static SiglipSizes read(const Config& config, const SiglipSizes& usual);

  int side() const { return image / patch; }  ///< In patches.
  int patches() const { return side() * side(); }
};

/// SigLIP's vision transformer, up to its last layer.
class Siglip {
 public:
  Siglip(const SiglipSizes& sizes, const Weights& model);

  /// A row for each patch of a picture of [3, image, image] numbers. The patches come in squares of `block` by `block`.
  Tensor operator()(TowerPass& pass, std::span<const float> planes, int block = 1) const;

 private:
  struct Layer {
    Norm layer_norm1;
    Linear qkv_proj;
    Linear out_proj;
    Norm layer_norm2;
    Linear fc1;
    Linear fc2;
  };

  Tensor embed(TowerPass& pass, std::span<const float> planes, int block) const;
  Tensor expand(Pass& pass, Tensor x, const Layer& layer) const;

  SiglipSizes sizes_;
  Linear patch_embedding_;
  const Matrix* position_embedding_;
  std::vector<Layer> layers_;
};

}  // namespace impasto

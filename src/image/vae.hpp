#pragma once

#include <memory>
#include <vector>

#include "models/convolution.hpp"

namespace impasto {

class Config;

/// FLUX.2's autoencoder, diffusers' AutoencoderKLFlux2. It works on whole pictures, with no tiles.
class Vae {
 public:
  /// Without `encodes`, the encoder's tensors are ignored. The store must outlive it.
  Vae(const Config& config, const Weights& root, bool encodes);
  Vae(const Vae&) = delete;
  Vae& operator=(const Vae&) = delete;
  ~Vae();

  int latent_channels() const { return latent_channels_; }
  /// Pixels to a latent, along each side.
  int scale() const { return scale_; }
  /// The statistics of latents in patches of 2 by 2, which neither function below applies.
  const std::vector<float>& patch_means() const { return patch_means_; }
  const std::vector<float>& patch_deviations() const { return patch_deviations_; }

  /// Records the way to RGB of about -1 to 1. Inputs and results are f32, and results are dense.
  Plane decode(Pass& pass, const Plane& latents) const;
  /// Records the way back to mean latents, from a picture whose sides are multiples of scale().
  Plane encode(Pass& pass, const Plane& picture) const;

 private:
  class Coder;

  int latent_channels_;
  int scale_;
  std::vector<float> patch_means_;
  std::vector<float> patch_deviations_;
  std::unique_ptr<Coder> encoder_;
  std::unique_ptr<Coder> decoder_;
};

}  // namespace impasto

#pragma once

#include <span>
#include <vector>

#include "image/workspace.hpp"
#include "media/source.hpp"

namespace impasto::image {

/// Pixels to a token, along each side.
inline constexpr int kTokenSide = 16;

/// All that stays the same from step to step. Sizes are in tokens, and the tensors are f32 on the device.
struct Scene {
  ImageSize size;
  Tensor text;   ///< The text encoder's features.
  Tensor blank;  ///< Those of an empty prompt, if guidance needs them.
  std::vector<ImageSize> reference_sizes;
  Tensor references;  ///< Their tokens, one picture after another.
  bool is_guided = false;
  bool caches_references = false;  ///< They then see only each other, free of noise, and are read once.
};

/// How fast the latents change as the level of noise rises.
struct Velocities {
  Tensor prompted;
  Tensor unprompted;  ///< Only with guidance.
};

/// How a token's channels are made of the autoencoder's 2 by 2 latents.
enum class PatchOrder : uint8_t { by_channel, by_pixel };

/// A family's transformers. It holds views of its weights and no other state.
class Denoiser {
 public:
  Denoiser() = default;
  Denoiser(const Denoiser&) = delete;
  Denoiser& operator=(const Denoiser&) = delete;
  virtual ~Denoiser() = default;

  virtual int channels() const = 0;
  virtual int text_features() const = 0;
  virtual PatchOrder patch_order() const = 0;

  /// The waves that tell the transformer the level of noise, from 1 for pure noise to 0.
  virtual std::vector<float> time_features(float sigma) const = 0;
  /// Keeps the `taps` runs of a text encoder's features in the order in which the transformer reads them.
  virtual Tensor keep_text(Workspace& space, Tensor features, int taps) const = 0;
  /// Records one step, to be run again and again with new `latents` and `time`. It may run other passes first.
  virtual Velocities record(Workspace& space, const Scene& scene, Tensor latents, Tensor time) const = 0;
};

}  // namespace impasto::image

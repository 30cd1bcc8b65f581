#pragma once

#include <memory>

#include "models/gemma4_stack.hpp"

namespace impasto {

/// DiffusionGemma's encoder and decoder, which share every weight but the layer scalars. Canvas rows go through the
/// decoder and all others through the encoder, in one pass.
struct DiffusionGemmaTrunk {
  DiffusionGemmaTrunk(const Config& config, const Weights& root);

  /// The embeddings of all rows.
  Tensor embed(Pass& pass) const;
  /// What the decoder adds to the embeddings of canvas rows, given the last step's `signal`.
  Tensor condition(Pass& pass, Tensor signal) const { return self_conditioning(pass, signal, pre_norm); }
  /// Normalizes the canvas rows of `x`, and runs the layers on all rows in place.
  void run(Pass& pass, Tensor x) const;

  Gemma4Stack stack;
  Norm pre_norm;
  Mlp self_conditioning;
  float soft_cap;
  int canvas_length;
};

std::unique_ptr<Network> load_diffusion_gemma(const Config& config, const Weights& root);

}  // namespace impasto

#include "models/towers/gemma_parts.hpp"

#include "models/towers/tower_parts.hpp"

namespace impasto {

ClippedLinear::ClippedLinear(const Weights& module, int outputs, int inputs, bool is_clipped)
    : weight_(tower_linear(module, "linear", outputs, inputs, false).weight) {
  if (!is_clipped) return;
  input_ = load_range(module, "input_min", "input_max");
  output_ = load_range(module, "output_min", "output_max");
}

// As in transformers, a bound that the checkpoint lacks is infinite.
ClippedLinear::Range ClippedLinear::load_range(const Weights& module, std::string_view low, std::string_view high) {
  const auto bound = [&](std::string_view name, float none) {
    return module.contains(name) ? module.store().values({module.path(name)}, 1, none).front() : none;
  };
  return {bound(low, Range{}.low), bound(high, Range{}.high)};
}

Tensor ClippedLinear::write(Pass& pass, Tensor in, Tensor out) const {
  const Pass::Scope scope(pass);
  if (input_ != Range{}) {
    in = map(pass, {.in = in, .low = input_.low, .high = input_.high, .out = pass.activations(in.rows, in.cols)});
  }
  pass.add(LinearOp{.in = in, .weight = weight_, .out = out});
  if (output_ != Range{}) map(pass, {.in = out, .low = output_.low, .high = output_.high, .out = out});
  return out;
}

MultimodalEmbedder::MultimodalEmbedder(const Weights& module, int hidden, int width, float epsilon)
    : norm_(Norm::rms(epsilon)),
      embedding_projection_(tower_linear(module, "embedding_projection", hidden, width, false)) {}

}  // namespace impasto

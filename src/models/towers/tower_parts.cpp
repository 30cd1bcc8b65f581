#include "models/towers/tower_parts.hpp"

namespace impasto {

Linear tower_linear(const Weights& parent, std::string_view module, int outputs, int inputs, bool has_bias) {
  return parent.linear({{module, outputs}}, inputs, has_bias, Role::exact);
}

Norm load_layer_norm(const Weights& module, int size, float epsilon) {
  return Norm::layer(epsilon, module.vector("weight", size), module.vector("bias", size));
}

int read_small_size(const Config& config, std::string_view key, int fallback) {
  constexpr int kMost = 64;
  const int size = config.size(key, fallback);
  if (size > kMost) config.refuse(key, "the limit is 64", ErrorKind::unsupported);
  return size;
}

Curve curve_of(Activation activation) {
  if (activation == Activation::none) return Curve::none;
  return activation == Activation::silu ? Curve::silu : Curve::gelu_tanh;
}

}  // namespace impasto

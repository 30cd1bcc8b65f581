#include "models/weights.hpp"

#include <vector>

namespace impasto {

Weights Weights::find(std::initializer_list<std::string_view> prefixes, std::string_view name) const {
  for (const std::string_view prefix : prefixes) {
    if (Weights nested(*store_, path(prefix)); nested.contains(name)) return nested;
  }
  return Weights(*store_, path(*prefixes.begin()));
}

Linear Weights::linear(std::initializer_list<Output> outputs, int inputs, bool has_bias, Role role) const {
  std::vector<Part> parts;
  std::vector<float> bias;
  for (const Output& output : outputs) {
    parts.push_back({path(output.module) + ".weight", {output.size}});
    if (!has_bias) continue;
    const std::vector<float> values = store_->values({path(output.module) + ".bias"}, output.size, 0);
    bias.insert(bias.end(), values.begin(), values.end());
  }
  return {store_->matrix(parts, inputs, role), has_bias ? store_->constant(bias) : Tensor{}};
}

Linear Weights::router(std::string_view module, int experts, int inputs, Role role) const {
  return linear({{module, experts}}, inputs, false, role);
}

const Matrix* Weights::embedding(std::string_view module, int vocabulary, int width) const {
  return linear({{module, vocabulary}}, width, false, Role::table).weight;
}

Tensor Weights::vector(std::string_view name, int size, float scale, float offset) const {
  std::vector<float> values = store_->values({path(name)}, size, 1 - offset);
  for (float& value : values) value = value * scale + offset;
  return store_->constant(values);
}

Norm Weights::rms_norm(std::string_view module, int size, float epsilon) const {
  return Norm::rms(epsilon, (*this / module).vector("weight", size));
}

}  // namespace impasto

#include "models/towers/tower_pass.hpp"

#include "models/media_pass.hpp"

namespace impasto {

TowerPass::TowerPass(Backend& backend) : Pass(backend), device_(&backend) { begin_without_tokens(*this); }

Tensor TowerPass::rows(std::span<const float> values, int cols) { return table(*this, values, cols); }

std::vector<float> TowerPass::finish(Tensor out) {
  device_->run(program(), {});
  std::vector<float> values(out.elements());
  device_->download(values.data(), out.data, values.size() * sizeof(float));
  begin_without_tokens(*this);
  return values;
}

}  // namespace impasto

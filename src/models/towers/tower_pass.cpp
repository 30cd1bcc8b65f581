#include "models/towers/tower_pass.hpp"

namespace impasto {

TowerPass::TowerPass(Backend& backend) : Pass(backend), device_(&backend) { begin(no_requests_); }

Tensor TowerPass::rows(std::span<const float> values, int cols) {
  return Tensor::dense(input(values).data, DType::f32, static_cast<int>(values.size() / cols), cols);
}

std::vector<float> TowerPass::finish(Tensor out) {
  device_->run(program(), {});
  std::vector<float> values(out.elements());
  device_->download(values.data(), out.data, values.size() * sizeof(float));
  program().layouts.clear();
  begin(no_requests_);
  return values;
}

}  // namespace impasto

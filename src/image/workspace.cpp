#include "image/workspace.hpp"

#include <algorithm>

namespace impasto::image {

Workspace::Workspace(Backend& backend, bool is_on_gpu)
    : backend_(&backend), is_on_gpu_(is_on_gpu), pass_(backend), kept_(backend, 256) {}

void Workspace::start(std::function<void()> check) {
  kept_.clear();
  check_ = std::move(check);
}

Tensor Workspace::keep(DType dtype, int rows, int cols) {
  return Tensor::dense(kept_.take(size_of(dtype) * rows * cols), dtype, rows, cols);
}

Tensor Workspace::keep(std::span<const float> values, int cols) {
  const Tensor tensor = keep(DType::f32, static_cast<int>(values.size() / cols), cols);
  upload(tensor, values);
  return tensor;
}

void Workspace::upload(Tensor target, std::span<const float> values) const {
  backend_->upload(target.data, values.data(), values.size_bytes());
}

std::vector<float> Workspace::download(Tensor source) const {
  std::vector<float> values(source.elements());
  backend_->download(values.data(), source.data, values.size() * sizeof(float));
  return values;
}

void Workspace::run() {
  if (check_) check_();
  if (is_on_gpu_ || !check_) {
    backend_->run(pass_.program(), {});
    return;
  }
  // A CPU may take minutes over a pass, so it gets one operation at a time.
  Program part = pass_.program();
  for (const Op& op : pass_.program().ops) {
    part.ops = {op};
    backend_->run(part, {});
    part.inputs.clear();
    check_();
  }
}

std::vector<Timing> Workspace::profile() {
  const std::vector<double> seconds = backend_->profile(pass_.program(), {});
  std::vector<Timing> phases;
  for (size_t index = 0; index < seconds.size(); ++index) {
    const std::string_view name = pass_.phases()[index];
    auto phase = std::ranges::find(phases, name, &Timing::name);
    if (phase == phases.end()) phase = phases.insert(phase, {std::string(name)});
    phase->seconds += seconds[index];
  }
  return phases;
}

}  // namespace impasto::image

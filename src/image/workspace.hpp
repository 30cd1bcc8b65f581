#pragma once

#include <functional>
#include <span>
#include <vector>

#include "impasto/image.hpp"
#include "models/pass.hpp"

namespace impasto::image {

/// Where a picture is made: the pass that records, and the memory that outlasts one recording.
class Workspace {
 public:
  Workspace(Backend& backend, bool is_on_gpu);

  Backend& backend() const { return *backend_; }
  Pass& pass() { return pass_; }

  /// Takes back all that was kept. The same requests then get the same addresses, so a GPU can replay their programs.
  void start(std::function<void()> check);

  Tensor keep(DType dtype, int rows, int cols);
  Tensor keep(std::span<const float> values, int cols);
  /// These two take dense f32 tensors.
  void upload(Tensor target, std::span<const float> values) const;
  std::vector<float> download(Tensor source) const;

  /// Runs the recording, which stays and can be run again.
  void run();
  /// The same, and returns the time of each phase.
  std::vector<Timing> profile();

 private:
  Backend* backend_;
  bool is_on_gpu_;
  Pass pass_;
  Arena kept_;
  std::function<void()> check_;
};

}  // namespace impasto::image

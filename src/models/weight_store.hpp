#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.hpp"
#include "models/arena.hpp"

namespace impasto {

class WeightFiles;
struct StoredTensor;

/// A tensor that a family expects: its name, and its shape with the last axis left out.
struct Part {
  std::string name;
  std::vector<int> rows;
  int slice = -1;  ///< Takes only this index of the first axis.
};

/// Puts a checkpoint's tensors on a back end and owns them. Without files it makes random ones of the same shapes.
class WeightStore {
 public:
  /// The files must outlive the store, which uses them in place unless the back end `copies` them to its device.
  WeightStore(Backend& backend, const WeightFiles* files, DType dtype, bool copies = false,
              ProgressCallback progress = {});

  /// The type in which the checkpoint's own code would compute.
  DType dtype() const { return dtype_; }
  size_t bytes() const { return bytes_; }
  bool is_random() const { return files_ == nullptr; }
  bool contains(std::string_view name) const;

  /// The parts' rows, stacked.
  const Matrix* matrix(std::span<const Part> parts, int cols);
  /// A tensor's values on the host; `filler` throughout when the weights are random.
  std::vector<float> values(const Part& part, int cols, float filler);
  /// Puts a vector on the device.
  Tensor constant(std::span<const float> values);

  /// Lets the checkpoint hold tensors whose names start like this.
  void ignore(std::string prefix);
  /// Refuses a checkpoint with a tensor that was neither used nor ignored.
  void finish();

 private:
  const StoredTensor& take(const Part& part, int cols);

  Backend* backend_;
  const WeightFiles* files_;
  DType dtype_;
  bool copies_;
  ProgressCallback progress_;
  std::vector<std::unique_ptr<Matrix>> matrices_;
  Arena vectors_;
  std::set<std::string> used_;
  std::vector<std::string> ignored_;
  size_t bytes_ = 0;
  size_t stored_bytes_read_ = 0;
};

}  // namespace impasto

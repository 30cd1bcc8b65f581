#include "models/weight_store.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include <fmt/format.h>

#include "checkpoint/weight_files.hpp"
#include "core/error.hpp"

namespace impasto {
namespace {

constexpr std::string_view kTask = "Loading weights";

int rows_of(std::span<const Part> parts) {
  double rows = 0;
  for (const Part& part : parts) {
    rows += std::accumulate(part.rows.begin() + (part.slice < 0 ? 0 : 1), part.rows.end(), 1.0, std::multiplies());
  }
  if (rows > std::numeric_limits<int>::max()) {
    fail(ErrorKind::bad_checkpoint, "config.json gives tensor {} more than 2^31 rows; check its sizes",
         quote(parts.front().name));
  }
  return static_cast<int>(rows);
}

}  // namespace

WeightStore::WeightStore(Backend& backend, const WeightFiles* files, DType dtype, bool copies,
                         ProgressCallback progress)
    : backend_(&backend),
      files_(files),
      dtype_(dtype),
      copies_(copies),
      progress_(std::move(progress)),
      vectors_(backend, 256) {}

bool WeightStore::contains(std::string_view name) const { return files_ != nullptr && files_->contains(name); }

const StoredTensor& WeightStore::take(const Part& part, int cols) {
  const StoredTensor& tensor = files_->at(part.name);
  std::vector<int64_t> expected(part.rows.begin(), part.rows.end());
  expected.push_back(cols);
  if (tensor.shape != expected) {
    fail(ErrorKind::bad_checkpoint,
         "tensor {} has shape [{}], but config.json implies [{}]; use the config that came with these weights",
         quote(part.name), fmt::join(tensor.shape, ", "), fmt::join(expected, ", "));
  }
  used_.insert(part.name);
  return tensor;
}

const Matrix* WeightStore::matrix(std::span<const Part> parts, int cols) {
  const int rows = rows_of(parts);
  if (is_random()) {
    constexpr float kDeviation = 0.02F;
    const size_t needed = size_of(backend_->matrix_dtype(dtype_)) * rows * cols;
    if (const size_t available = backend_->memory().available; needed > available) {
      fail(ErrorKind::out_of_resources, "tensor {} needs {}, but after {} of weights only {} is left on {}",
           quote(parts.front().name), format_bytes(needed), format_bytes(bytes_), format_bytes(available),
           backend_->description());
    }
    matrices_.push_back(
        backend_->random_matrix(rows, cols, WeightFormat::plain(dtype_), {}, kDeviation, matrices_.size()));
  } else {
    std::vector<WeightRows> views;
    for (const Part& part : parts) {
      const StoredTensor& tensor = take(part, cols);
      const Tensor first = Tensor::dense(const_cast<void*>(tensor.data), tensor.dtype, rows_of({&part, 1}), cols);
      views.push_back(WeightRows::of(first).slice(std::max(part.slice, 0) * first.rows, first.rows));
      stored_bytes_read_ += views.back().bytes();
    }
    matrices_.push_back(backend_->load_matrix(views, {}));
    if (copies_) {
      for (const Part& part : parts) files_->release(files_->at(part.name));
      if (progress_ && stored_bytes_read_ < files_->bytes()) progress_({kTask, stored_bytes_read_, files_->bytes()});
    }
  }
  bytes_ += matrices_.back()->bytes();
  return matrices_.back().get();
}

std::vector<float> WeightStore::values(const Part& part, int cols, float filler) {
  const StoredTensor* tensor = is_random() ? nullptr : &take(part, cols);
  std::vector<float> values(static_cast<size_t>(rows_of({&part, 1})) * cols, filler);
  if (tensor != nullptr) read_floats(tensor->data, tensor->dtype, values);
  return values;
}

Tensor WeightStore::constant(std::span<const float> values) {
  void* memory = vectors_.take(values.size_bytes());
  backend_->upload(memory, values.data(), values.size_bytes());
  bytes_ += values.size_bytes();
  return Tensor::dense(memory, DType::f32, 1, static_cast<int>(values.size()));
}

void WeightStore::ignore(std::string prefix) { ignored_.push_back(std::move(prefix)); }

void WeightStore::finish() {
  if (is_random()) return;
  for (const std::string& name : files_->names()) {
    const bool is_recomputed = name.ends_with("rotary_emb.inv_freq");  // older exports saved this buffer
    if (used_.contains(name) || is_recomputed ||
        std::ranges::any_of(ignored_, [&](const std::string& prefix) { return name.starts_with(prefix); })) {
      continue;
    }
    fail(ErrorKind::bad_checkpoint,
         "tensor {} has no place in the model that config.json describes; use the config that came with these weights",
         quote(name));
  }
  if (progress_ && copies_) progress_({kTask, files_->bytes(), files_->bytes()});
}

}  // namespace impasto

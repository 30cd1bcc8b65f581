#include "models/weight_store.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "checkpoint/stored_matrix.hpp"
#include "core/error.hpp"
#include "models/quantizer.hpp"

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

std::vector<int64_t> shape_of(const Part& part, int cols) {
  std::vector<int64_t> shape(part.rows.begin(), part.rows.end());
  shape.push_back(cols);
  return shape;
}

void release(const WeightFiles& files, const WeightRows& rows) {
  files.release(rows.codes, rows.rows * rows.format.code_bytes(rows.cols));
  files.release(rows.scales, rows.rows * rows.format.scale_bytes(rows.cols));
  files.release(rows.biases, rows.rows * rows.format.bias_bytes(rows.cols));
}

}  // namespace

WeightRows Part::rows_in(const WeightRows& tensor) const {
  const int count = rows_of({this, 1});
  return tensor.slice(std::max(slice, 0) * count, count);
}

size_t WeightTally::bytes(DType plain) const {
  size_t total = plain_values * size_of(plain) + vector_bytes;
  for (const auto& [format, bytes] : packed_bytes) total += bytes;
  return total;
}

WeightStore::WeightStore(Backend* backend, const WeightFiles* files, StoreOptions options)
    : backend_(backend), files_(files), options_(std::move(options)) {
  if (backend == nullptr) return;
  vectors_.emplace(*backend, 256);
  if (files != nullptr && options_.recipe.format.is_packed()) {
    quantizer_ = std::make_unique<Quantizer>(*files, options_.threads);
  }
}

WeightStore::~WeightStore() = default;

bool WeightStore::contains(std::string_view name) const { return files_ != nullptr && files_->contains(name); }

const Matrix* WeightStore::matrix(std::span<const Part> parts, int cols, Role role) {
  const int rows = rows_of(parts);
  const WeightFormat format = plan(parts, cols, role);
  tally_.matrices.push_back({.parts = {parts.begin(), parts.end()}, .cols = cols, .format = format});
  const MatrixOptions options{.rounds_input = options_.rounds_inputs && role == Role::product,
                              .is_table = role == Role::table};
  auto matrix = is_random() ? random_matrix(parts, cols, format, options) : stored_matrix(parts, cols, format, options);
  if (backend_ == nullptr) matrix = std::make_unique<Matrix>(rows, cols, 0);
  matrix_bytes_ += matrix->bytes();
  return matrices_.emplace_back(std::move(matrix)).get();
}

const Matrix* WeightStore::experts(std::span<const Part> parts, int cols, int count) {
  const Matrix* stacked = matrix(parts, cols);
  tally_.matrices.back().experts = count;
  return stacked;
}

WeightFormat WeightStore::plan(std::span<const Part> parts, int cols, Role role) {
  const std::string& name = parts.front().name;
  if (!options_.recipe.covers(name, role)) return WeightFormat::plain(options_.stored);
  const WeightFormat format = options_.recipe.format_for(name, role, cols, options_.stored);
  for (const Part& part : parts) {
    if (!format.is_packed()) tally_.unfit.insert(part.name);
  }
  return format;
}

void WeightStore::count(const WeightFormat& format, int rows, int cols) {
  constexpr size_t kMostBytes = size_t{1} << 58;  // more than any machine has, and far from overflowing
  if (format.is_packed()) {
    tally_.packed_bytes[name_of(format)] += rows * format.row_bytes(cols);
  } else {
    tally_.plain_values += static_cast<size_t>(rows) * cols;
  }
  if (tally_.bytes(DType::f32) > kMostBytes) {
    fail(ErrorKind::out_of_resources, "config.json describes more weights than any memory holds; check its sizes");
  }
}

std::unique_ptr<Matrix> WeightStore::random_matrix(std::span<const Part> parts, int cols, const WeightFormat& format,
                                                   const MatrixOptions& options) {
  constexpr float kDeviation = 0.02F;
  count(format, rows_of(parts), cols);
  if (backend_ == nullptr) return nullptr;
  return backend_->random_matrix(rows_of(parts), cols, format, options, kDeviation, matrices_.size());
}

std::unique_ptr<Matrix> WeightStore::stored_matrix(std::span<const Part> parts, int cols, const WeightFormat& format,
                                                   const MatrixOptions& options) {
  const auto stored = std::make_shared<std::vector<StoredMatrix>>();
  stored->reserve(parts.size());
  std::vector<WeightRows> views;
  size_t stored_bytes = 0;
  for (const Part& part : parts) {
    const StoredMatrix& whole =
        stored->emplace_back(read_matrix(*files_, options_.declared, part.name, shape_of(part, cols)));
    tally_.used.insert(whole.tensors.begin(), whole.tensors.end());
    views.push_back(part.rows_in(whole.rows));
    count(format.is_packed() ? format : whole.rows.format, views.back().rows, cols);
    stored_bytes += views.back().bytes();
  }
  if (backend_ == nullptr) return nullptr;

  std::unique_ptr<Matrix> matrix;
  if (format.is_packed()) {
    const auto packed = std::make_shared<PackedRows>(format, rows_of(parts), cols);
    for (int index = 0, first = 0; index < std::ssize(parts); first += views[index++].rows) {
      quantizer_->encode(parts[index].name, views[index], *packed, first);
    }
    matrix = upload({&packed->rows(), 1}, options, packed);
  } else {
    matrix = upload(views, options, stored);
    if (matrix->borrows_parts()) return matrix;
  }
  for (const WeightRows& view : views) release(*files_, view);
  report(stored_bytes);
  return matrix;
}

std::unique_ptr<Matrix> WeightStore::upload(std::span<const WeightRows> parts, const MatrixOptions& options,
                                            std::shared_ptr<const void> memory) {
  std::unique_ptr<Matrix> matrix = backend_->load_matrix(parts, options);
  if (matrix->borrows_parts()) borrowed_.push_back(std::move(memory));
  return matrix;
}

void WeightStore::report(size_t stored_bytes) {
  stored_bytes_copied_ += stored_bytes;
  if (options_.progress && stored_bytes_copied_ < files_->bytes()) {
    options_.progress({kTask, stored_bytes_copied_, files_->bytes()});
  }
}

std::vector<float> WeightStore::values(const Part& part, int cols, float filler) {
  const size_t size = static_cast<size_t>(rows_of({&part, 1})) * cols;
  if (is_random()) {
    constexpr size_t kMostVectorBytes = 1'000'000'000;
    if (tally_.vector_bytes + size * sizeof(float) > kMostVectorBytes) {
      fail(ErrorKind::out_of_resources, "config.json describes more than {} of norms and biases; check its sizes",
           format_bytes(kMostVectorBytes));
    }
    return std::vector<float>(size, filler);
  }
  const StoredTensor& tensor = files_->at(part.name);
  require_shape(files_->raw(part.name), shape_of(part, cols));
  tally_.used.insert(part.name);
  std::vector<float> values(size);
  read_floats(tensor.data, tensor.dtype, values);
  return values;
}

Tensor WeightStore::constant(std::span<const float> values) {
  tally_.vector_bytes += values.size_bytes();
  void* memory = nullptr;
  if (vectors_) {
    memory = vectors_->take(values.size_bytes());
    backend_->upload(memory, values.data(), values.size_bytes());
  }
  return Tensor::dense(memory, DType::f32, 1, static_cast<int>(values.size()));
}

Tensor WeightStore::expert_barrier(int count, int chosen) {
  const int reachable = options_.reachable_experts;
  if (reachable == 0) return {};
  if (reachable < chosen || reachable > count) {
    fail(ErrorKind::invalid_argument, "experts-touched must be between {} and {} for this model, not {}", chosen, count,
         reachable);
  }
  // Scores lie between 0 and 1. The reachable are spread evenly, for routers that first choose groups.
  std::vector<float> bias(count, -2);
  for (int index = 0; index < reachable; ++index) bias[index * count / reachable] = 0;
  return constant(bias);
}

void WeightStore::ignore(std::string prefix) { ignored_.push_back(std::move(prefix)); }

void WeightStore::finish() {
  quantizer_.reset();
  if (is_random()) return;
  for (const std::string& name : files_->names()) {
    const bool is_recomputed = name.ends_with("rotary_emb.inv_freq");  // older exports saved this buffer
    const std::string codes = name_of_codes(name);
    if (tally_.used.contains(name) || is_recomputed || (options_.declared && is_calibration(name)) ||
        std::ranges::any_of(ignored_, [&](const std::string& prefix) { return codes.starts_with(prefix); })) {
      continue;
    }
    fail(ErrorKind::bad_checkpoint,
         "tensor {} has no place in the model that config.json describes; use the config that came with these weights",
         quote(name));
  }
  if (options_.progress && stored_bytes_copied_ > 0) options_.progress({kTask, files_->bytes(), files_->bytes()});
}

}  // namespace impasto

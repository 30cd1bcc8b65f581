#include "models/weight_store.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <limits>
#include <numeric>
#include <utility>

#include "checkpoint/stored_matrix.hpp"
#include "core/error.hpp"
#include "models/adapter_fitting.hpp"
#include "models/quantizer.hpp"

namespace impasto {
namespace {

constexpr std::string_view kTask = "Loading weights";

int rows_of(std::span<const Part> parts) {
  double rows = 0;
  for (const Part& part : parts) {
    const auto axes = part.rows.begin() + (part.slice < 0 ? 0 : 1);
    rows += part.count > 0 ? part.count : std::accumulate(axes, part.rows.end(), 1.0, std::multiplies());
  }
  if (rows > std::numeric_limits<int>::max()) {
    fail(ErrorKind::bad_checkpoint, "config.json gives tensor {} more than 2^31 rows; check its sizes",
         quote(parts.front().name));
  }
  return static_cast<int>(rows);
}

/// The host memory that the views of a matrix's parts point into.
struct PartMemory {
  std::vector<StoredMatrix> stored;
  std::deque<PackedRows> transposed;
  MatrixFit fit;
};

template <typename Value>
void transpose(const WeightRows& source, size_t height, std::byte* target) {
  constexpr size_t kTile = 32;
  const size_t width = source.cols;
  for (size_t first = 0; std::cmp_less(first, source.rows); first += height) {
    for (size_t tile = 0; tile < height; tile += kTile) {
      for (size_t col = 0; col < width; ++col) {
        for (size_t row = tile; row < std::min(tile + kTile, height); ++row) {
          std::memcpy(target + (first * width + col * height + row) * sizeof(Value),
                      source.codes + ((first + row) * width + col) * sizeof(Value), sizeof(Value));
        }
      }
    }
  }
}

/// Turns each of a stack of matrices with `cols` rows. Without memory, it gives only the shape.
WeightRows turned(const Part& part, const WeightRows& stored, int cols, std::deque<PackedRows>* memory) {
  if (stored.format.is_packed()) {
    fail(ErrorKind::unsupported,
         "tensor {} is both transposed and quantized; use the unquantized model with --quantize", quote(part.name));
  }
  const int rows = stored.rows / cols * stored.cols;
  if (memory == nullptr) return {stored.format, rows, cols};
  const WeightRows& target = memory->emplace_back(stored.format, rows, cols).rows();
  const auto copy = stored.format.dtype == DType::f32 ? transpose<uint32_t> : transpose<uint16_t>;
  copy(stored, cols, const_cast<std::byte*>(target.codes));
  return target;
}

void release(const WeightFiles& files, const WeightRows& rows) {
  files.release(rows.codes, rows.rows * rows.format.code_bytes(rows.cols));
  files.release(rows.scales, rows.rows * rows.format.scale_bytes(rows.cols));
  files.release(rows.biases, rows.rows * rows.format.bias_bytes(rows.cols));
}

}  // namespace

std::vector<int64_t> Part::shape(int cols) const {
  std::vector<int64_t> sizes(rows.begin(), rows.end());
  sizes.insert(transposed ? sizes.end() - 1 : sizes.end(), cols);
  return sizes;
}

WeightRows Part::rows_in(const WeightRows& tensor) const {
  const int height = rows_of({this, 1});
  return tensor.slice(first + std::max(slice, 0) * height, height);
}

size_t WeightTally::bytes(DType plain) const {
  size_t total = plain_values * size_of(plain) + vector_bytes;
  for (const auto& [format, bytes] : packed_bytes) total += bytes;
  return total;
}

WeightStore::WeightStore(Backend* backend, const WeightFiles* files, StoreOptions options)
    : backend_(backend), files_(files), options_(std::move(options)) {
  if (options_.adapter) fitting_ = std::make_unique<AdapterFitting>(*options_.adapter, options_, backend != nullptr);
  if (backend == nullptr) return;
  vectors_.emplace(*backend, 256);
  if (files != nullptr && options_.recipe.format.is_packed()) {
    quantizer_ = std::make_unique<Quantizer>(*files, options_.threads);
  }
}

WeightStore::~WeightStore() = default;

bool WeightStore::contains(std::string_view name) const { return files_ != nullptr && files_->contains(name); }

std::vector<int64_t> WeightStore::shape(std::string_view name) const {
  return contains(name) ? files_->raw(name).shape : std::vector<int64_t>{};
}

const Matrix* WeightStore::matrix(std::span<const Part> parts, int cols, Role role) {
  const WeightFormat format = plan(parts, cols, role);
  tally_.matrices.push_back({.parts = {parts.begin(), parts.end()}, .cols = cols, .format = format});
  const Matrix* matrix =
      is_random() ? random_matrix(parts, cols, format, role) : stored_matrix(parts, cols, format, role);
  if (role == Role::table) tables_[matrix] = parts.front();
  return matrix;
}

const Matrix* WeightStore::tied_head(const Matrix& table) {
  if (!fitting_ || !fitting_->unties(tables_.at(&table).name)) return &table;
  Part head = tables_.at(&table);
  head.alias = "lm_head.weight";
  return matrix({&head, 1}, table.cols(), Role::table);
}

const Matrix* WeightStore::computed(std::span<const float> values, int cols, Role role) {
  const auto rows = static_cast<int>(values.size() / cols);
  const WeightFormat format = WeightFormat::plain(options_.dtype == DType::f32 ? DType::f32 : options_.stored);
  count(format, rows, cols);
  if (backend_ == nullptr) return keep(nullptr, rows, cols);
  const auto memory = std::make_shared<PackedRows>(format, rows, cols);
  write_floats(values, format.dtype, const_cast<std::byte*>(memory->rows().codes));
  return keep(upload({&memory->rows(), 1}, options_for(role), memory), rows, cols);
}

const Matrix* WeightStore::keep(std::unique_ptr<Matrix> matrix, int rows, int cols) {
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

MatrixOptions WeightStore::options_for(Role role) const {
  return {.rounds_input = options_.rounds_inputs && role == Role::product, .is_table = role == Role::table};
}

const Matrix* WeightStore::random_matrix(std::span<const Part> parts, int cols, const WeightFormat& format, Role role) {
  constexpr float kDeviation = 0.02F;
  const int rows = rows_of(parts);
  count(format, rows, cols);
  if (backend_ == nullptr) return keep(nullptr, rows, cols);
  return keep(backend_->random_matrix(rows, cols, format, options_for(role), kDeviation, matrices_.size()), rows, cols);
}

const Matrix* WeightStore::stored_matrix(std::span<const Part> parts, int cols, const WeightFormat& format, Role role) {
  const int rows = rows_of(parts);
  const auto memory = std::make_shared<PartMemory>();
  memory->stored.reserve(parts.size());
  std::vector<WeightRows> views;
  for (const Part& part : parts) {
    const StoredMatrix& whole =
        memory->stored.emplace_back(read_matrix(*files_, options_.declared, part.name, part.shape(cols)));
    tally_.used.insert(whole.tensors.begin(), whole.tensors.end());
    if (part.transposed) {
      views.push_back(turned(part, whole.rows, cols, backend_ != nullptr ? &memory->transposed : nullptr));
      release(*files_, whole.rows);
    } else {
      views.push_back(part.rows_in(whole.rows));
    }
  }
  if (fitting_) {
    const std::vector<WeightRows> originals = views;
    memory->fit = fitting_->fit(parts, views, role, format.is_packed());
    for (const WeightRows& original : originals) release(*files_, original);
  }
  for (const WeightRows& view : views) count(format.is_packed() ? format : view.format, view.rows, cols);
  const Matrix* matrix =
      keep(backend_ != nullptr ? load_parts(parts, views, format, role, memory) : nullptr, rows, cols);
  if (memory->fit.branches.empty()) return matrix;
  matrix = add_branches(*matrix, memory->fit);
  memory->fit.branches.clear();
  return matrix;
}

std::unique_ptr<Matrix> WeightStore::load_parts(std::span<const Part> parts, std::span<const WeightRows> views,
                                                const WeightFormat& format, Role role,
                                                std::shared_ptr<const void> memory) {
  std::unique_ptr<Matrix> matrix;
  if (format.is_packed()) {
    const auto packed = std::make_shared<PackedRows>(format, rows_of(parts), views.front().cols);
    for (int index = 0, first = 0; index < std::ssize(parts); first += views[index++].rows) {
      quantizer_->encode(parts[index].name, views[index], *packed, first);
    }
    matrix = upload({&packed->rows(), 1}, options_for(role), packed);
  } else {
    matrix = upload(views, options_for(role), std::move(memory));
    if (matrix->borrows_parts()) return matrix;
  }
  size_t stored_bytes = 0;
  for (const WeightRows& view : views) {
    release(*files_, view);
    stored_bytes += view.bytes();
  }
  report(stored_bytes);
  return matrix;
}

const Matrix* WeightStore::add_branches(const Matrix& base, const MatrixFit& fit) {
  std::vector<AdaptedMatrix::Branch> branches;
  branches.reserve(fit.branches.size());
  for (const MatrixFit::Branch& branch : fit.branches) {
    branches.push_back({branch.rows, computed(branch.down, base.cols()), computed(branch.up, branch.rank),
                        branch.scales.empty() ? Tensor{} : constant(branch.scales)});
  }
  return matrices_.emplace_back(std::make_unique<AdaptedMatrix>(base, std::move(branches))).get();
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
  if (size != 1 || !tensor.shape.empty()) require_shape(files_->raw(part.name), part.shape(cols));
  tally_.used.insert(part.name);
  std::vector<float> values(size);
  if (const auto other = fitting_ ? fitting_->replacement(part.name, part.shape(cols)) : std::nullopt) {
    read_floats(other->data, other->dtype, values);
  } else {
    read_floats(tensor.data, tensor.dtype, values);
  }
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
    if (tally_.used.contains(name) || is_recomputed || (options_.declared && is_calibration(name))) continue;
    if (std::ranges::any_of(ignored_, [&](const std::string& prefix) { return codes.starts_with(prefix); })) {
      if (fitting_) fitting_->pass_over(name);
      continue;
    }
    fail(ErrorKind::bad_checkpoint,
         "tensor {} has no place in the model that config.json describes; use the config that came with these weights",
         quote(name));
  }
  if (fitting_) fitting_->finish();
  fitting_.reset();
  if (options_.progress && stored_bytes_copied_ > 0) options_.progress({kTask, files_->bytes(), files_->bytes()});
}

}  // namespace impasto

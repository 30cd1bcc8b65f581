#include "backend/cases/rig.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "backend/reference/reference.hpp"

namespace impasto::test {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kMarker = -12352;  // exact in every type
constexpr size_t kGuardElements = 128;
constexpr RowSummary kUnwritten{.argmax = {-1, kNan}, .draw = {-1, kNan}, .entropy = -1, .kept_mass = kNan};

float poison_for(DType dtype) { return dtype == DType::i32 ? kMarker : kNan; }

/// Returns `values` in the type, after `lead` spare bytes, and rounds them to match.
std::vector<std::byte> encode(std::span<float> values, DType dtype, size_t lead = 0) {
  std::vector<std::byte> bytes(lead + values.size() * size_of(dtype));
  write_floats(values, dtype, &bytes[lead]);
  read_floats(&bytes[lead], dtype, values);
  return bytes;
}

WeightFormat format_of(const MatrixPart& part) { return part.format.value_or(WeightFormat::plain(part.dtype)); }

float deviation_for(int cols) { return 1 / std::sqrt(static_cast<float>(cols)); }

/// Makes neighbouring scales differ, so that a kernel which takes the wrong one is found out.
void vary_groups(RandomStream& random, std::span<float> values, size_t group) {
  for (size_t first = 0; first < values.size(); first += group) {
    const auto factor = static_cast<float>(0.3 + 1.3 * random.unit());
    for (float& value : values.subspan(first, group)) value *= factor;
  }
}

int stride_for(Placement placement, int cols) {
  switch (placement) {
    case Placement::dense: return cols;
    case Placement::sliced: return (cols + 31) / 8 * 8;
    case Placement::unaligned: return (cols + 2) | 1;
  }
  return cols;
}

}  // namespace

void Rig::start_round(int round) {
  round_ = round;
  placement_ = Placement::dense;
  pack(WeightFormat::plain(stored_), {.is_table = true});
  next_tensor_ = next_matrix_ = next_pool_ = 0;
}

Tensor Rig::tensor(const char* name, DType dtype, int rows, std::span<const float> values, float guard) {
  const auto cols = static_cast<int>(values.size() / rows);
  const auto stride = static_cast<size_t>(stride_for(placement_, cols));
  const size_t lead =
      kGuardElements + (placement_ == Placement::sliced ? 8 : 0) + (placement_ == Placement::unaligned ? 1 : 0);
  std::vector<float> all(lead + (rows + 1) * stride + kGuardElements, guard);
  for (size_t r = 0; std::cmp_less(r, rows); ++r)
    std::ranges::copy(values.subspan(r * cols, cols), &all[lead + r * stride]);
  const std::vector<std::byte> bytes = encode(all, dtype);

  if (next_tensor_ == tensors_.size()) tensors_.push_back(backend_.allocate(bytes.size()));
  auto* start = static_cast<std::byte*>(tensors_[next_tensor_++].get());
  backend_.upload(start, bytes.data(), bytes.size());
  const Tensor tensor{start + lead * size_of(dtype), dtype, rows, cols, static_cast<int>(stride)};
  if (reference_ != nullptr) reference_->memory().track(name, start, tensor, all);
  return tensor;
}

Tensor Rig::input(const char* name, DType dtype, int rows, std::span<const float> values) {
  return tensor(name, dtype, rows, values, poison_for(dtype));
}

Tensor Rig::input(const char* name, DType dtype, int rows, int cols, float deviation, float mean) {
  return input(name, dtype, rows, random_.normals(static_cast<size_t>(rows) * cols, deviation, mean));
}

Tensor Rig::indices(const char* name, const std::vector<int>& values, int rows) {
  return input(name, DType::i32, rows, std::vector<float>(values.begin(), values.end()));
}

Tensor Rig::updated(const char* name, DType dtype, int rows, std::span<const float> values) {
  return tensor(name, dtype, rows, values, kMarker);
}

Tensor Rig::updated(const char* name, DType dtype, int rows, int cols, float deviation, float mean) {
  return updated(name, dtype, rows, random_.normals(static_cast<size_t>(rows) * cols, deviation, mean));
}

Tensor Rig::output(const char* name, DType dtype, int rows, int cols) {
  return updated(name, dtype, rows, std::vector<float>(static_cast<size_t>(rows) * cols, poison_for(dtype)));
}

WeightRows Rig::store(const MatrixPart& part, int cols, std::vector<std::byte>& bytes) {
  const WeightFormat format = format_of(part);
  bytes.resize(part.misalignment + part.rows * format.row_bytes(cols));
  std::byte* codes = &bytes[part.misalignment];
  std::byte* scales = codes + part.rows * format.code_bytes(cols);
  std::byte* biases = scales + part.rows * format.scale_bytes(cols);
  for (int row = 0; row < part.rows; ++row) {
    std::vector<float> values = random_.normals(cols, deviation_for(cols) / part.factor);
    if (format.is_packed()) vary_groups(random_, values, format.group_size(cols));
    encode_row(format, values, codes + row * format.code_bytes(cols), scales + row * format.scale_bytes(cols),
               biases + row * format.bias_bytes(cols));
  }
  return {format, part.rows, cols, codes, scales, biases, part.factor};
}

Rig::LoadedMatrix Rig::load(const std::vector<MatrixPart>& parts, int cols, const MatrixOptions& options) {
  if (reference_ == nullptr) {
    int rows = 0;
    for (const MatrixPart& part : parts) rows += part.rows;
    return {.matrix = backend_.random_matrix(rows, cols, format_of(parts.front()), options, deviation_for(cols),
                                             random_.bits())};
  }
  LoadedMatrix loaded;
  std::vector<WeightRows> stored;
  Reference::HeldMatrix held{.rounds_input = options.rounds_input};
  std::vector<float> values(cols);
  for (const MatrixPart& part : parts) {
    const WeightRows& rows = stored.emplace_back(store(part, cols, loaded.parts.emplace_back()));
    for (int row = 0; row < part.rows; ++row) {
      decode_row(rows, row, values);
      if (!rows.format.is_packed()) encode(values, backend_.matrix_dtype(rows.format.dtype));
      held.values.insert(held.values.end(), values.begin(), values.end());
      held.schemes.push_back(rows.format.scheme);
    }
  }
  loaded.matrix = backend_.load_matrix(stored, options);
  if (!loaded.matrix->borrows_parts()) {
    for (std::vector<std::byte>& bytes : loaded.parts) std::ranges::fill(bytes, std::byte{0xFF});
  }
  reference_->set_matrix(loaded.matrix.get(), std::move(held));
  return loaded;
}

const Matrix* Rig::matrix(const std::vector<MatrixPart>& parts, int cols, const MatrixOptions& options) {
  if (next_matrix_ == matrices_.size()) matrices_.push_back(load(parts, cols, options));
  return matrices_[next_matrix_++].matrix.get();
}

const Matrix* Rig::view(const Matrix* matrix, int first, int count) {
  if (next_matrix_ == matrices_.size()) {
    matrices_.push_back({.matrix = backend_.view_rows(*matrix, first, count)});
    if (reference_ != nullptr) reference_->set_view(matrices_.back().matrix.get(), matrix, first);
  }
  return matrices_[next_matrix_++].matrix.get();
}

std::vector<void*> Rig::pages(int count, size_t bytes, const std::function<Program(const std::vector<void*>&)>& fill) {
  if (next_pool_ == pools_.size()) {
    Pool& pool = pools_.emplace_back(Pool{backend_.allocate(count * bytes), {}});
    for (const int index : random_.permutation(count)) {
      pool.pages.push_back(static_cast<std::byte*>(pool.buffer.get()) + index * bytes);
    }
    const size_t lasting_tensors = next_tensor_;
    if (const std::string faults = run(fill(pool.pages)); !faults.empty())
      faults_ = "  while filling the cache:\n" + faults;
    for (; next_tensor_ > lasting_tensors; --next_tensor_) {
      if (reference_ != nullptr) reference_->memory().forget(tensors_.back().get());
      tensors_.pop_back();
    }
  }
  return pools_[next_pool_++].pages;
}

void Rig::send_with(Program& program, const Tensor& tensor) {
  const size_t offset = program.input_bytes.size();
  const size_t size = tensor.rows * tensor.row_bytes();
  program.inputs.push_back({tensor.data, offset, size});
  program.input_bytes.resize(offset + (size + 15) / 16 * 16);
  backend_.download(&program.input_bytes[offset], tensor.data, size);
  backend_.upload(tensor.data, std::vector<std::byte>(size).data(), size);
}

std::string Rig::run(const Program& program) {
  std::vector<RowSummary> summaries(program.draws.size(), kUnwritten);
  backend_.run(program, summaries);
  if (reference_ == nullptr) return {};
  return std::exchange(faults_, {}) + reference_->check(program, backend_, summaries);
}

}  // namespace impasto::test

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

Rig::LoadedMatrix Rig::load(const std::vector<MatrixPart>& parts, int cols) {
  const float deviation = 1 / std::sqrt(static_cast<float>(cols));
  if (reference_ == nullptr) {
    int rows = 0;
    for (const MatrixPart& part : parts) rows += part.rows;
    return {.matrix = backend_.random_matrix(rows, cols, WeightFormat::plain(stored_), {}, deviation, random_.bits())};
  }
  LoadedMatrix loaded;
  std::vector<WeightRows> tensors;
  std::vector<float> held;
  for (const MatrixPart& part : parts) {
    std::vector<float> values = random_.normals(static_cast<size_t>(part.rows) * cols, deviation);
    loaded.parts.push_back(encode(values, part.dtype, part.misalignment));
    tensors.push_back(
        WeightRows::of(Tensor::dense(&loaded.parts.back()[part.misalignment], part.dtype, part.rows, cols)));
    if (const DType dtype = backend_.matrix_dtype(part.dtype); dtype != part.dtype) encode(values, dtype);
    held.insert(held.end(), values.begin(), values.end());
  }
  loaded.matrix = backend_.load_matrix(tensors, {.is_table = true});
  reference_->set_matrix(loaded.matrix.get(), std::move(held));
  return loaded;
}

const Matrix* Rig::matrix(const std::vector<MatrixPart>& parts, int cols) {
  if (next_matrix_ == matrices_.size()) matrices_.push_back(load(parts, cols));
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

#include "impasto/bitmask.hpp"

#include <algorithm>
#include <limits>

#include "backend/cuda_bitmask.hpp"
#include "core/bitmask.hpp"
#include "core/error.hpp"

// The messages begin as outlines-core's do, and come in its order.

namespace impasto {
namespace {

void require_int32(const ArrayView& mask) {
  if (mask.type != ElementType::int32) fail(ErrorKind::invalid_argument, "Invalid mask dtype: it must be int32");
}

void require_dimensions(const ArrayView& array, std::string_view name, size_t least) {
  const bool is_countable = std::ranges::all_of(
      array.shape, [](int64_t size) { return size >= 0 && size <= std::numeric_limits<int>::max(); });
  if (array.shape.size() < least || array.shape.size() > 2 || !is_countable ||
      (!array.strides.empty() && array.strides.size() != array.shape.size())) {
    fail(ErrorKind::invalid_argument, "Invalid {} dimensions: there must be 2, each below 2^31, but there are {}", name,
         array.shape.size());
  }
}

int rows_of(const ArrayView& array) { return array.shape.size() == 1 ? 1 : static_cast<int>(array.shape.front()); }

Tensor to_tensor(const ArrayView& array, DType dtype, std::string_view name) {
  Tensor tensor = Tensor::dense(array.data, dtype, rows_of(array), static_cast<int>(array.shape.back()));
  if (!array.strides.empty()) {
    const int64_t stride = tensor.rows > 1 ? array.strides.front() : tensor.cols;
    if ((tensor.cols > 1 && array.strides.back() != 1) || stride < 0 || stride > std::numeric_limits<int>::max()) {
      fail(ErrorKind::invalid_argument, "{} array must be contiguous in memory, at least within each row", name);
    }
    tensor.stride = static_cast<int>(stride);
  }
  if (array.data == nullptr) fail(ErrorKind::invalid_argument, "Invalid data pointer: {} array is null", name);
  if (reinterpret_cast<uintptr_t>(array.data) % size_of(dtype) != 0) {
    fail(ErrorKind::invalid_argument, "Invalid data pointer alignment: {} array must start at a multiple of {} bytes",
         name, size_of(dtype));
  }
  return tensor;
}

DType dtype_of_logits(ElementType type) {
  if (type == ElementType::float32) return DType::f32;
  if (type == ElementType::float16) return DType::f16;
  if (type == ElementType::bfloat16) return DType::bf16;
  fail(ErrorKind::invalid_argument, "Invalid logits dtype: it must be float32, float16 or bfloat16");
}

}  // namespace

ArrayView TokenBitmask::view() {
  return {words.data(), ElementType::int32, {rows, std::ssize(words) / std::max<int64_t>(rows, 1)}};
}

ArrayView TokenBitmask::row(int64_t index) {
  if (index < 0 || index >= rows) fail(ErrorKind::invalid_argument, "a mask of {} rows has no row {}", rows, index);
  const int64_t width = std::ssize(words) / rows;
  return {words.data() + index * width, ElementType::int32, {1, width}};
}

TokenBitmask allocate_token_bitmask(int vocabulary_size, int rows) {
  if (vocabulary_size < 1 || rows < 1) {
    fail(ErrorKind::invalid_argument, "a mask needs at least 1 token and 1 row, not {} and {}", vocabulary_size, rows);
  }
  return {rows, std::vector<int32_t>((static_cast<size_t>(vocabulary_size) + 31) / 32 * rows, -1)};
}

void fill_next_token_bitmask(const Guide& guide, const ArrayView& mask) {
  require_int32(mask);
  require_dimensions(mask, "mask", 2);
  if (rows_of(mask) != 1) {
    fail(ErrorKind::invalid_argument, "Invalid batch size: a guide fills 1 row, not {}; pass one row at a time",
         rows_of(mask));
  }
  const Tensor words = to_tensor(mask, DType::i32, "Mask");
  if (mask.is_on_gpu)
    fail(ErrorKind::invalid_argument, "Invalid mask device: fill it on the host, then copy it to the GPU");
  guide.write_mask({words.row<uint32_t>(0), static_cast<size_t>(words.cols)});
}

void apply_token_bitmask(const ArrayView& logits, const ArrayView& mask, void* cuda_stream) {
  require_int32(mask);
  require_dimensions(mask, "mask", 1);
  require_dimensions(logits, "logits", 1);
  if (rows_of(mask) != rows_of(logits)) {
    fail(ErrorKind::invalid_argument, "Invalid batch size: the mask has {} rows, but the logits have {}", rows_of(mask),
         rows_of(logits));
  }
  if (logits.is_on_gpu != mask.is_on_gpu) {
    fail(ErrorKind::invalid_argument, "Invalid mask device: it must be where the logits are; copy it there");
  }
  const Tensor values = to_tensor(logits, dtype_of_logits(logits.type), "Logits");
  const Tensor words = to_tensor(mask, DType::i32, "Mask");
  if (logits.is_on_gpu) {
    apply_bitmask_on_cuda(values, words, cuda_stream);
    return;
  }
  for (int row = 0; row < values.rows; ++row) {
    apply_bitmask({words.row<uint32_t>(row), static_cast<size_t>(words.cols)}, values.at(row), values.dtype,
                  values.cols);
  }
}

}  // namespace impasto

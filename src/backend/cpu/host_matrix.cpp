#include "backend/cpu/host_matrix.hpp"

#include <algorithm>
#include <utility>

namespace impasto::cpu {
namespace {

int total_rows(std::span<const MatrixRun> parts) {
  int rows = 0;
  for (const MatrixRun& part : parts) rows += part.rows();
  return rows;
}

size_t total_bytes(std::span<const MatrixRun> parts) {
  size_t bytes = 0;
  for (const MatrixRun& part : parts) bytes += std::visit([](const auto& held) { return held.bytes(); }, part.weights);
  return bytes;
}

}  // namespace

int MatrixRun::rows() const {
  return std::visit([](const auto& held) { return held.rows; }, weights);
}

MatrixRun MatrixRun::slice(int first, int count) const {
  return std::visit([&](const auto& held) { return MatrixRun{held.slice(first, count), input}; }, weights);
}

void MatrixRun::decode(const Kernels& kernels, int row, int first, int count, float* out) const {
  if (const auto* panels = std::get_if<Panels>(&weights)) {
    decode_lane(*panels, row, first, count, out);
  } else {
    kernels.decode(std::get<WeightRows>(weights), row, first, count, out);
  }
}

HostMatrix::HostMatrix(int cols, std::vector<MatrixRun> parts, bool borrows_parts, Buffer storage)
    : Matrix(total_rows(parts), cols, total_bytes(parts)),
      parts_(std::move(parts)),
      borrows_parts_(borrows_parts),
      storage_(std::move(storage)) {
  int end = 0;
  for (const MatrixRun& part : parts_) {
    ends_.push_back(end += part.rows());
    if (std::ranges::count(input_forms_, part.input) == 0) input_forms_.push_back(part.input);
  }
}

MatrixRun HostMatrix::rows_from(int first, int count) const {
  const auto end = std::ranges::upper_bound(ends_, first);
  const MatrixRun& part = parts_[end - ends_.begin()];
  const int left = *end - first;
  return part.slice(part.rows() - left, std::min(count, left));
}

}  // namespace impasto::cpu

#include "backend/cpu/host_matrix.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/random.hpp"

namespace impasto::cpu {
namespace {

int total_rows(std::span<const Tensor> parts) {
  return std::accumulate(parts.begin(), parts.end(), 0, [](int sum, const Tensor& part) { return sum + part.rows; });
}

size_t total_bytes(std::span<const Tensor> parts) {
  return std::accumulate(parts.begin(), parts.end(), size_t{0},
                         [](size_t sum, const Tensor& part) { return sum + part.rows * part.row_bytes(); });
}

/// Each random byte picks one of 256 evenly spaced values, so that filling runs at about the speed of memory.
template <typename Element>
void fill_randomly(Workers& workers, const Tensor& tensor, float deviation, uint64_t seed) {
  constexpr int kLevels = 256;
  const float spacing = deviation * std::sqrt(12.0F / (kLevels * kLevels - 1));
  std::array<float, kLevels> values{};
  for (int level = 0; level < kLevels; ++level) values[level] = (static_cast<float>(level) - 127.5F) * spacing;
  std::array<Element, kLevels> levels{};
  write_floats(values, tensor.dtype, levels.data());

  workers.for_each_row(tensor.rows, tensor.cols, [&](int row) {
    constexpr int kBlock = sizeof(RandomWords);
    const RandomKey key = {.seed = seed, .position = static_cast<uint32_t>(row), .purpose = RandomPurpose::weights};
    auto* out = tensor.row<Element>(row);
    for (int first = 0; first < tensor.cols; first += kBlock) {
      const auto picks = std::bit_cast<std::array<uint8_t, kBlock>>(random_block(key, first / kBlock));
      for (int i = 0; i < std::min(kBlock, tensor.cols - first); ++i) out[first + i] = levels[picks[i]];
    }
  });
}

}  // namespace

HostMatrix::HostMatrix(std::span<const Tensor> parts, Buffer storage)
    : Matrix(total_rows(parts), parts.empty() ? 0 : parts.front().cols, total_bytes(parts)),
      parts_(parts.begin(), parts.end()),
      storage_(std::move(storage)) {
  int end = 0;
  for (const Tensor& part : parts) ends_.push_back(end += part.rows);
}

Weights HostMatrix::rows_from(int first, int count) const {
  const auto end = std::ranges::upper_bound(ends_, first);
  const Tensor& part = parts_[end - ends_.begin()];
  const int left = *end - first;
  return {part.row<std::byte>(part.rows - left), part.dtype, std::min(count, left), part.cols, part.row_bytes()};
}

std::unique_ptr<Matrix> make_random_matrix(Workers& workers, int rows, int cols, DType dtype, float deviation,
                                           uint64_t seed) {
  Buffer storage = allocate_resident(size_of(dtype) * rows * cols);
  const Tensor tensor = Tensor::dense(storage.get(), dtype, rows, cols);
  const auto fill = dtype == DType::f32 ? fill_randomly<float> : fill_randomly<uint16_t>;
  fill(workers, tensor, deviation, seed);
  return std::make_unique<HostMatrix>(std::span(&tensor, 1), std::move(storage));
}

}  // namespace impasto::cpu

#include "backend/cpu/host_matrix.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/random.hpp"

namespace impasto::cpu {
namespace {

using Part = HostMatrix::Part;

int total_rows(std::span<const Part> parts) {
  return std::accumulate(parts.begin(), parts.end(), 0,
                         [](int sum, const Part& part) { return sum + part.weights.rows; });
}

size_t total_bytes(std::span<const Part> parts) {
  return std::accumulate(parts.begin(), parts.end(), size_t{0},
                         [](size_t sum, const Part& part) { return sum + part.weights.bytes(); });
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

/// Packed rows at no cost: each is a window, at a random place, on one long row that was quantized.
class RandomRows {
 public:
  RandomRows(int rows, int cols, const WeightFormat& format, float deviation, uint64_t seed)
      : format_(format),
        cols_(cols),
        step_(std::max(format.group, 1)),
        places_(8 * std::min(rows, kMostPlaces / 8)),
        key_{.seed = seed, .purpose = RandomPurpose::weights} {
    std::vector<float> values(cols + places_ * step_);
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = (to_unit(random_word(key_, i)) - 0.5F) * std::sqrt(12.0F) * deviation;
    }
    const auto length = static_cast<int>(values.size());
    codes_.resize(format.code_bytes(length));
    scales_.resize(format.scale_bytes(length));
    biases_.resize(format.bias_bytes(length));
    encode_row(format, values, codes_.data(), scales_.data(), biases_.data());
  }

  WeightRows operator()(int row) const {
    const int start = static_cast<int>(to_range(random_word(key_, ~row), places_)) * step_;
    const bool has_groups = format_.group > 0;
    return {format_,
            1,
            cols_,
            codes_.data() + format_.code_bytes(start),
            scales_.data() + (has_groups ? format_.scale_bytes(start) : 0),
            biases_.data() + format_.bias_bytes(start)};
  }

 private:
  static constexpr int kMostPlaces = 2048;

  WeightFormat format_;
  int cols_;
  int step_;
  int places_;
  RandomKey key_;
  std::vector<std::byte> codes_;
  std::vector<std::byte> scales_;
  std::vector<std::byte> biases_;
};

}  // namespace

HostMatrix::HostMatrix(std::vector<Part> parts, Buffer storage)
    : Matrix(total_rows(parts), parts.empty() ? 0 : parts.front().weights.cols, total_bytes(parts)),
      parts_(std::move(parts)),
      storage_(std::move(storage)) {
  int end = 0;
  for (const Part& part : parts_) {
    ends_.push_back(end += part.weights.rows);
    if (std::ranges::count(input_forms_, part.input) == 0) input_forms_.push_back(part.input);
  }
}

Part HostMatrix::rows_from(int first, int count) const {
  const auto end = std::ranges::upper_bound(ends_, first);
  const Part& part = parts_[end - ends_.begin()];
  const int left = *end - first;
  return {part.weights.slice(part.weights.rows - left, std::min(count, left)), part.input};
}

InputForm input_form(const WeightFormat& format, const MatrixOptions& options) {
  const Scheme scheme = format.scheme;
  const bool can_round = scheme == Scheme::fp8 || scheme == Scheme::mxfp8 || scheme == Scheme::nvfp4;
  return {options.rounds_input && can_round ? scheme : Scheme::plain};
}

std::unique_ptr<Matrix> make_random_matrix(Workers& workers, int rows, int cols, const WeightFormat& format,
                                           const MatrixOptions& options, float deviation, uint64_t seed) {
  Buffer storage = allocate_resident(format.row_bytes(cols) * rows);
  auto* codes = static_cast<std::byte*>(storage.get());
  std::byte* scales = codes + rows * format.code_bytes(cols);
  std::byte* biases = scales + rows * format.scale_bytes(cols);
  if (format.is_packed()) {
    const RandomRows source(rows, cols, format, deviation, seed);
    workers.for_each_row(rows, cols, [&](int row) {
      const WeightRows from = source(row);
      std::copy_n(from.codes, format.code_bytes(cols), codes + row * format.code_bytes(cols));
      std::copy_n(from.scales, format.scale_bytes(cols), scales + row * format.scale_bytes(cols));
      std::copy_n(from.biases, format.bias_bytes(cols), biases + row * format.bias_bytes(cols));
    });
  } else {
    const auto fill = format.dtype == DType::f32 ? fill_randomly<float> : fill_randomly<uint16_t>;
    fill(workers, Tensor::dense(codes, format.dtype, rows, cols), deviation, seed);
  }
  const Part part = {{format, rows, cols, codes, scales, biases}, input_form(format, options)};
  return std::make_unique<HostMatrix>(std::vector{part}, std::move(storage));
}

}  // namespace impasto::cpu

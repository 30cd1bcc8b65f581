#include "backend/cpu/matrix_store.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>
#include <vector>

#include "backend/cpu/integer/kernels.hpp"
#include "core/random.hpp"

namespace impasto::cpu {
namespace {

size_t bytes_as_panels(const WeightFormat& format, int rows, int cols) {
  return round_up<size_t>(round_up(rows, kPanelLanes) * format.row_bytes(cols), kCacheLine);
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

/// Room for rows as a checkpoint stores them.
struct WritableRows {
  WeightFormat format;
  int rows = 0;
  int cols = 0;
  std::byte* data = nullptr;

  std::byte* codes(int row) const { return data + row * format.code_bytes(cols); }
  std::byte* scales(int row) const { return codes(rows) + row * format.scale_bytes(cols); }
  std::byte* biases(int row) const { return scales(rows) + row * format.bias_bytes(cols); }
  WeightRows read_only() const { return {format, rows, cols, codes(0), scales(0), biases(0)}; }
};

/// Random packed weights at the speed of a copy. Only one long panel's worth is quantized, and each 16 rows of the
/// matrix are a window on it, a group further along than the last.
class RandomWindows {
 public:
  RandomWindows(Workers& workers, const WritableRows& target, float deviation, uint64_t seed)
      : workers_(workers), target_(target), places_(std::clamp(panels(), 1, kMostPlaces)) {
    const WeightFormat& format = target.format;
    const int length = target.cols + start_of(places_ - 1);
    std::vector<float> values(static_cast<size_t>(kPanelLanes) * length);
    const Tensor floats = Tensor::dense(values.data(), DType::f32, kPanelLanes, length);
    fill_randomly<float>(workers, floats, deviation, seed);
    bytes_.resize(kPanelLanes * format.row_bytes(length));
    source_ = {format, kPanelLanes, length, bytes_.data()};
    workers.for_each_row(kPanelLanes, length, [&](int row) {
      const std::span<const float> row_values(floats.row<float>(row), length);
      encode_row(format, row_values, source_.codes(row), source_.scales(row), source_.biases(row));
    });
  }

  void copy_as_rows() const {
    const WeightFormat& format = target_.format;
    const int cols = target_.cols;
    workers_.for_each_row(target_.rows, cols, [&](int row) {
      const int lane = row % kPanelLanes;
      const int start = start_of(row / kPanelLanes);
      const size_t skipped_scales = format.group > 0 ? format.scale_bytes(start) : 0;
      std::copy_n(source_.codes(lane) + format.code_bytes(start), format.code_bytes(cols), target_.codes(row));
      std::copy_n(source_.scales(lane) + skipped_scales, format.scale_bytes(cols), target_.scales(row));
      std::copy_n(source_.biases(lane) + skipped_scales, format.bias_bytes(cols), target_.biases(row));
    });
  }

  void copy_as_panels() const {
    const WeightFormat& format = target_.format;
    std::vector<std::byte> source(bytes_.size());
    pack_panel(source_.read_only(), 0, source.data());
    const size_t bytes = kPanelLanes * format.row_bytes(target_.cols);
    workers_.for_each_row(panels(), kPanelLanes * target_.cols, [&](int panel) {
      std::copy_n(&source[kPanelLanes * format.row_bytes(start_of(panel))], bytes, target_.data + panel * bytes);
    });
  }

 private:
  static constexpr int kMostPlaces = 127;

  int panels() const { return divide_up(target_.rows, kPanelLanes); }
  int start_of(int panel) const { return panel % places_ * std::max(target_.format.group, 1); }

  Workers& workers_;
  WritableRows target_;
  int places_;
  std::vector<std::byte> bytes_;
  WritableRows source_;
};

}  // namespace

InputForm MatrixStore::input_form(const WeightFormat& format, const MatrixOptions& options) const {
  const Scheme scheme = format.scheme;
  const bool can_round = scheme == Scheme::fp8 || scheme == Scheme::mxfp8 || scheme == Scheme::nvfp4;
  return {options.rounds_input && can_round ? scheme : Scheme::plain,
          uses_integers_ && fits_panels(format) ? std::min(format.group, kLongestStep) : 0};
}

std::unique_ptr<Matrix> MatrixStore::load(std::span<const WeightRows> parts, const MatrixOptions& options) {
  size_t bytes = 0;
  for (const WeightRows& part : parts) {
    if (input_form(part.format, options).step > 0) bytes += bytes_as_panels(part.format, part.rows, part.cols);
  }
  Buffer storage = bytes > 0 ? slabs_.allocate(bytes) : Buffer();
  auto* place = static_cast<std::byte*>(storage.get());
  std::vector<MatrixRun> runs;
  bool borrows_parts = false;
  for (const WeightRows& part : parts) {
    const InputForm form = input_form(part.format, options);
    if (form.step == 0) {
      runs.push_back({part, form});
      borrows_parts = true;
      continue;
    }
    const Panels panels = {part.format, part.rows, part.cols, place, part.factor};
    workers_.for_each_row(panels.count(), kPanelLanes * part.cols, [&](int panel) {
      pack_panel(part, panel * kPanelLanes, place + panel * panels.panel_bytes());
    });
    runs.push_back({panels, form});
    place += bytes_as_panels(part.format, part.rows, part.cols);
  }
  const int cols = parts.empty() ? 0 : parts.front().cols;
  return std::make_unique<HostMatrix>(cols, std::move(runs), borrows_parts, std::move(storage));
}

std::unique_ptr<Matrix> MatrixStore::make_random(int rows, int cols, const WeightFormat& format,
                                                 const MatrixOptions& options, float deviation, uint64_t seed) {
  Buffer storage = slabs_.allocate(bytes_as_panels(format, rows, cols));
  const WritableRows target = {format, rows, cols, static_cast<std::byte*>(storage.get())};
  MatrixRun run = {target.read_only(), input_form(format, options)};
  if (!format.is_packed()) {
    const auto fill = format.dtype == DType::f32 ? fill_randomly<float> : fill_randomly<uint16_t>;
    fill(workers_, Tensor::dense(target.data, format.dtype, rows, cols), deviation, seed);
  } else if (run.input.step == 0) {
    RandomWindows(workers_, target, deviation, seed).copy_as_rows();
  } else {
    RandomWindows(workers_, target, deviation, seed).copy_as_panels();
    run.weights = Panels{format, rows, cols, target.data};
  }
  return std::make_unique<HostMatrix>(cols, std::vector{run}, false, std::move(storage));
}

}  // namespace impasto::cpu

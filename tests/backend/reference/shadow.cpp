#include "backend/reference/shadow.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <set>
#include <utility>

#include <fmt/core.h>

namespace impasto::test {
namespace {

ptrdiff_t elements_between(const void* start, const void* end, DType dtype) {
  return (static_cast<const std::byte*>(end) - static_cast<const std::byte*>(start)) /
         static_cast<ptrdiff_t>(size_of(dtype));
}

bool allows(const Approx& expected, double actual) {
  return std::abs(actual - expected.value) <= expected.error || actual == expected.value || expected.error < 0 ||
         (std::isnan(actual) && std::isnan(expected.value));
}

/// "0-3 8 16-31".
std::string runs_of(const std::set<int>& numbers) {
  constexpr size_t kMostCharacters = 120;
  std::string text;
  for (auto first = numbers.begin(); first != numbers.end();) {
    if (text.size() > kMostCharacters) return text + fmt::format(" ... {}", *numbers.rbegin());
    auto last = first;
    while (std::next(last) != numbers.end() && *std::next(last) == *last + 1) ++last;
    text += first == last ? fmt::format(" {}", *first) : fmt::format(" {}-{}", *first, *last);
    first = std::next(last);
  }
  return text;
}

/// Wrong elements of one kind.
class Faults {
 public:
  void add(int row, int col, const Approx& expected, double actual) {
    ++count_;
    nans_ += static_cast<int>(std::isnan(actual));
    rows_.insert(row);
    cols_.insert(col);
    // A wrong number says more than a NaN, so it ranks first.
    const double gap = std::abs(actual - expected.value);
    const double excess = std::isnan(gap) ? 0 : gap / (expected.error + 1e-30);
    if (excess <= worst_excess_) return;
    worst_excess_ = excess;
    worst_ =
        fmt::format("[{}, {}] is {:.8g}, expected {:.8g} +- {:.3g}", row, col, actual, expected.value, expected.error);
  }

  std::string describe(std::string_view what) const {
    if (count_ == 0) return {};
    return fmt::format("    {} {} ({} NaN); worst: {}\n      rows{}\n      columns{}\n", count_, what, nans_, worst_,
                       runs_of(rows_), runs_of(cols_));
  }

 private:
  int count_ = 0;
  int nans_ = 0;
  std::set<int> rows_;
  std::set<int> cols_;
  double worst_excess_ = -1;
  std::string worst_;
};

std::string compare(const Tensor& tensor, ptrdiff_t lead, std::span<const Approx> expected,
                    std::span<const float> actual) {
  Faults inside;
  Faults outside;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (allows(expected[i], actual[i])) continue;
    const ptrdiff_t offset = static_cast<ptrdiff_t>(i) - lead;
    const auto row = static_cast<int>(offset / tensor.stride);
    const auto col = static_cast<int>(offset % tensor.stride);
    (offset >= 0 && row < tensor.rows && col < tensor.cols ? inside : outside).add(row, col, expected[i], actual[i]);
  }
  std::string guards = outside.describe("guard elements overwritten");
  if (inside.describe("").empty()) return guards;
  const auto unsampled = std::ranges::count(expected, kInfinity, &Approx::error);
  return inside.describe(fmt::format("wrong of {} compared", tensor.elements() - unsampled)) + guards;
}

}  // namespace

void Shadow::track(std::string name, const void* start, const Tensor& tensor, std::span<const float> values) {
  Block& block = blocks_[start] = {std::move(name), tensor, {}};
  block.cells.reserve(values.size());
  for (const float value : values) block.cells.push_back({value, 0});
}

std::span<Approx> Shadow::row(const Tensor& tensor, int index) {
  auto& [start, block] = *std::prev(blocks_.upper_bound(tensor.data));
  return std::span(block.cells).subspan(elements_between(start, tensor.at(index), tensor.dtype), tensor.cols);
}

std::vector<double> Shadow::read(const Tensor& tensor, int index) {
  std::vector<double> values(tensor.cols);
  if (tensor) std::ranges::transform(row(tensor, index), values.begin(), &Approx::value);
  return values;
}

void Shadow::fill(const Tensor& tensor, Approx value) {
  for (int r = 0; r < tensor.rows; ++r) std::ranges::fill(row(tensor, r), value);
}

std::string Shadow::differences(Backend& backend) const {
  std::string report;
  for (const auto& [start, block] : blocks_) {
    const Tensor& tensor = block.tensor;
    std::vector<std::byte> bytes(block.cells.size() * size_of(tensor.dtype));
    backend.download(bytes.data(), start, bytes.size());
    std::vector<float> actual(block.cells.size());
    read_floats(bytes.data(), tensor.dtype, actual);
    const std::string faults = compare(tensor, elements_between(start, tensor.data, tensor.dtype), block.cells, actual);
    if (faults.empty()) continue;
    report += fmt::format("  {} ({} [{}, {}], stride {}):\n{}", block.name, name_of(tensor.dtype), tensor.rows,
                          tensor.cols, tensor.stride, faults);
  }
  return report;
}

}  // namespace impasto::test

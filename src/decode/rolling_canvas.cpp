#include "decode/rolling_canvas.hpp"

#include <algorithm>
#include <cmath>

namespace impasto {

void RollingCanvas::append(Token blank, int vocabulary) {
  const RowSummary uniform{.entropy = std::log(static_cast<float>(vocabulary))};
  cells.push_back({blank});
  now.push_back(uniform);
  before.push_back(uniform);
}

void RollingCanvas::pin(int index, Token token) {
  Cell& cell = cells[index];
  cell.token = token;
  cell.is_guess = cell.is_pinned = true;
  now[index] = RowSummary::certain(token);
}

void RollingCanvas::shift(int count) {
  cells.erase(cells.begin(), cells.begin() + count);
  now.erase(now.begin(), now.begin() + count);
  before.erase(before.begin(), before.begin() + count);
  start += count;
}

void RollingCanvas::truncate(int count) {
  cells.resize(count);
  now.resize(count);
  before.resize(count);
}

void RollingCanvas::describe(Clocks clocks, std::vector<float>& features) const {
  constexpr int kMostAge = 32767;
  const auto log_count = [](int count) { return std::log1p(static_cast<float>(count)); };
  for (int i = 0; i < size(); ++i) {
    const float p = now[i].draw.probability;
    const float entropy = now[i].entropy;
    const float p_rise = p - before[i].draw.probability;
    const float entropy_rise = entropy - before[i].entropy;
    features.insert(features.end(), {
                                        p,
                                        std::log1p(entropy),
                                        log_count(std::min(cells[i].age, kMostAge)),
                                        2 * static_cast<float>(i) / static_cast<float>(std::max(size() - 1, 1)) - 1,
                                        cells[i].has_changed ? 1.0F : 0.0F,
                                        p_rise,
                                        std::copysign(std::log1p(std::abs(entropy_rise)), entropy_rise),
                                        log_count(clocks.ponder),
                                        log_count(clocks.stagnation),
                                        p * std::exp(-std::max(entropy, 0.0F)),
                                        std::max(p_rise, 0.0F) + std::log1p(std::max(-entropy_rise, 0.0F)),
                                    });
  }
}

}  // namespace impasto

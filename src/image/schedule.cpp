#include "image/schedule.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "checkpoint/names.hpp"
#include "core/error.hpp"
#include "image/denoiser.hpp"

namespace impasto::image {
namespace {

constexpr std::array kPresets = {Preset{"V4_DEFAULT_20", 20, 0, 1.75, 2}, Preset{"V4_QUALITY_48", 48, 0, 1.5, 3},
                                 Preset{"V4_TURBO_12", 12, 0.5, 1.75, 1}};

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// Where a standard normal variable has `share` of its mass above, by bisection.
double normal_quantile_from_top(double share) {
  double low = -40;
  double high = 40;
  for (int round = 0; round < 60; ++round) {
    const double middle = (low + high) / 2;
    (std::erfc(middle / std::numbers::sqrt2) / 2 >= share ? low : high) = middle;
  }
  return low;
}

/// Black Forest Labs' fit: lines in the number of tokens at 10 and at 200 steps, and a line between those.
double klein_shift(int steps, double tokens) {
  const double at_200 = 0.00016927 * tokens + 0.45666666;
  const double at_10 = 8.73809524e-5 * tokens + 1.89833333;
  return tokens > 4300 ? at_200 : std::lerp(at_10, at_200, (steps - 10) / 190.0);
}

}  // namespace

const Preset& Preset::named(std::string_view name) {
  for (const Preset& preset : kPresets) {
    if (name.empty() || lowercase(name) == lowercase(preset.name)) return preset;
  }
  fail(ErrorKind::invalid_argument, "sampler_preset must be {}, {} or {}, not {}", kPresets[0].name, kPresets[1].name,
       kPresets[2].name, quote(name));
}

std::vector<float> Preset::guidance() const {
  std::vector<float> scales(steps, kIdeogramGuidance);
  std::fill(scales.end() - gentle_steps, scales.end(), 3.0F);
  return scales;
}

std::vector<float> klein_sigmas(int steps, ImageSize size) {
  const double odds = std::exp(klein_shift(steps, static_cast<double>(size.pixels()) / kTokenSide / kTokenSide));
  std::vector<float> sigmas(steps + 1);
  for (int step = 0; step < steps; ++step)
    sigmas[step] = static_cast<float>(odds / (odds + 1.0 * step / (steps - step)));
  return sigmas;
}

std::vector<float> ideogram_sigmas(int steps, ImageSize size, const Preset& preset) {
  const double mean = preset.mean + std::log(static_cast<double>(size.pixels()) / (512 * 512)) / 2;
  std::vector<float> sigmas(steps + 1);
  for (int step = 0; step < steps; ++step) {
    const double logit = mean + preset.deviation * normal_quantile_from_top(1.0 * step / steps);
    sigmas[step] = static_cast<float>(sigmoid(std::clamp(logit, -7.5, 9.0)));
  }
  return sigmas;
}

}  // namespace impasto::image

#include "models/towers/gemma_spectrogram.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

namespace impasto {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

double to_mel(double hertz) { return std::log1p(hertz / 700); }  // up to a factor, which cancels
double to_hertz(double mel) { return 700 * std::expm1(mel); }

/// A length that the config gives in samples, or in milliseconds under the same key with "_ms".
int read_length(const Config& config, const std::string& key, float usual_ms, int rate) {
  constexpr int kMostSamples = 1 << 14;
  const bool is_in_samples = config.has(key) && !config.has(key + "_ms");
  const double samples =
      is_in_samples ? config.size(key) : std::nearbyint(config.positive(key + "_ms", usual_ms) * (rate / 1000.0));
  if (samples < 2 || samples > kMostSamples) {
    config.refuse(is_in_samples ? key : key + "_ms", "it must come to between 2 and 16384 samples");
  }
  return static_cast<int>(samples);
}

void refuse_unusual_steps(const Config& config) {
  for (const char* key : {"preemphasis", "dither"}) {
    if (config.number(key, 0) != 0) config.refuse(key, "Impasto has only 0", ErrorKind::unsupported);
  }
  for (const char* key : {"per_bin_mean", "per_bin_stddev"}) {
    if (config.has(key)) config.refuse(key, "Impasto has only null", ErrorKind::unsupported);
  }
}

}  // namespace

GemmaSpectrogram::GemmaSpectrogram(const Config& config)
    : rate_(config.size("sampling_rate", 16000)),
      hop_(read_length(config, "hop_length", 10, rate_)),
      floor_(config.positive("mel_floor", 1e-3F)),
      window_(read_length(config, "frame_length", 20, rate_)),
      roots_(std::bit_ceil(window_.size()) / (config.flag("fft_overdrive", false) ? 1 : 2)) {
  refuse_unusual_steps(config);
  const double scale = config.number("input_scale_factor", 1);
  for (size_t i = 0; i < window_.size(); ++i) {
    window_[i] = scale * (1 - std::cos(kTurn * static_cast<double>(i) / static_cast<double>(window_.size()))) / 2;
  }
  for (size_t i = 0; i < roots_.size(); ++i) {
    roots_[i] = std::polar(1.0, -kTurn * static_cast<double>(i) / static_cast<double>(2 * roots_.size()));
  }
  make_bands(config);
}

void GemmaSpectrogram::make_bands(const Config& config) {
  constexpr int kMostBands = 4096;
  const int count = config.size("feature_size", 128);
  if (count > kMostBands) config.refuse("feature_size", "the limit is 4096", ErrorKind::unsupported);
  const double lowest = to_mel(config.number("min_frequency", 0));
  const double highest = to_mel(config.positive("max_frequency", 8000));
  if (std::isnan(lowest) || lowest < 0 || lowest >= highest) {
    config.refuse("min_frequency", "it must be from 0 to below max_frequency");
  }
  const auto corner = [&](int index) { return to_hertz(std::lerp(lowest, highest, index / (count + 1.0))); };

  const auto last_bin = static_cast<int>(roots_.size());
  bands_.resize(count);
  for (int index = 0; index < count; ++index) {
    const double low = corner(index);
    const double peak = corner(index + 1);
    const double high = corner(index + 2);
    Band& band = bands_[index];
    for (int bin = 0; bin <= last_bin; ++bin) {
      const double hertz = rate_ / 2.0 * bin / last_bin;
      const double weight = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
      if (weight <= 0) continue;
      if (band.weights.empty()) band.first = bin;
      band.weights.push_back(weight);
    }
  }
}

// The first frame starts half a frame before the sound, and a frame counts only if one more sample follows it.
int GemmaSpectrogram::frames(size_t samples) const {
  const size_t needed = window_.size() - window_.size() / 2 + 1;
  return samples < needed ? 0 : static_cast<int>((samples - needed) / hop_) + 1;
}

/// The fast Fourier transform, in place.
void GemmaSpectrogram::transform(std::span<std::complex<double>> values) const {
  const size_t size = values.size();
  for (size_t i = 1, reversed = 0; i < size; ++i) {
    size_t bit = size / 2;
    for (; (reversed & bit) != 0; bit /= 2) reversed ^= bit;
    reversed ^= bit;
    if (i < reversed) std::swap(values[i], values[reversed]);
  }
  for (size_t half = 1; half < size; half *= 2) {
    for (size_t start = 0; start < size; start += 2 * half) {
      for (size_t i = 0; i < half; ++i) {
        const std::complex<double> turned = values[start + half + i] * roots_[i * (roots_.size() / half)];
        values[start + half + i] = values[start + i] - turned;
        values[start + i] += turned;
      }
    }
  }
}

std::vector<float> GemmaSpectrogram::operator()(std::span<const float> samples) const {
  const int count = frames(samples.size());
  std::vector<float> features;
  features.reserve(count * bands_.size());
  std::vector<std::complex<double>> spectrum(2 * roots_.size());
  std::vector<double> magnitudes(roots_.size() + 1);
  for (ptrdiff_t frame = 0; frame < count; ++frame) {
    const ptrdiff_t start = frame * hop_ - std::ssize(window_) / 2;
    std::ranges::fill(spectrum, 0.0);
    for (ptrdiff_t i = std::max<ptrdiff_t>(-start, 0); i < std::ssize(window_); ++i) {
      spectrum[i] = samples[start + i] * window_[i];
    }
    transform(spectrum);
    for (size_t bin = 0; bin < magnitudes.size(); ++bin) magnitudes[bin] = std::sqrt(std::norm(spectrum[bin]));
    for (const auto& [first, weights] : bands_) {
      const double level = std::inner_product(weights.begin(), weights.end(), magnitudes.begin() + first, floor_);
      features.push_back(static_cast<float>(std::log(level)));
    }
  }
  return features;
}

}  // namespace impasto

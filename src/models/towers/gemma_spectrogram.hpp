#pragma once

#include <complex>
#include <cstddef>
#include <span>
#include <vector>

#include "core/config.hpp"

namespace impasto {

/// Gemma 4's feature extractor: the logarithm of each frame's magnitudes, in bands on HTK's mel scale.
class GemmaSpectrogram {
 public:
  explicit GemmaSpectrogram(const Config& config);

  int rate() const { return rate_; }
  int bands() const { return static_cast<int>(bands_.size()); }
  /// How many frames these samples fill.
  int frames(size_t samples) const;
  /// Frame after frame.
  std::vector<float> operator()(std::span<const float> samples) const;

 private:
  /// A triangle over the bins from `first` on.
  struct Band {
    int first = 0;
    std::vector<double> weights;
  };

  void make_bands(const Config& config);
  void transform(std::span<std::complex<double>> values) const;

  int rate_;
  int hop_;
  double floor_;
  std::vector<double> window_;
  std::vector<std::complex<double>> roots_;  // of unity, for the first half turn
  std::vector<Band> bands_;
};

}  // namespace impasto

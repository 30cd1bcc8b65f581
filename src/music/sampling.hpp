#pragma once

#include <optional>

#include "decode/decoder.hpp"
#include "impasto/music.hpp"

namespace impasto::music {

inline constexpr float kUsualTemperature = 0.85F;

/// The request's temperature comes after the filters, as in upstream's PyTorch loop. A phase's own comes before them.
Sampling sampling_for(const Request& request, std::optional<float> phase_temperature);

inline int count_codes(double seconds) { return static_cast<int>(seconds * kCodesPerSecond); }

inline constexpr int kTextSlack = 500;
inline constexpr int kCodesSlack = 10;

/// The most tokens to write where no rule sets their number: with a duration, `slack` more than it has codes.
int token_limit(const Request& request, int slack);

}  // namespace impasto::music

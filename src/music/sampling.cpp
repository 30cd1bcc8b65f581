#include "music/sampling.hpp"

#include <algorithm>

namespace impasto::music {

Sampling sampling_for(const Request& request, std::optional<float> phase_temperature) {
  constexpr float kLeastTemperature = 1e-6F;
  return {.temperature = std::max(phase_temperature.value_or(1), kLeastTemperature),
          .draw_temperature = phase_temperature ? 1 : request.temperature.value_or(kUsualTemperature),
          .filters = {.top_k = request.top_k,
                      .top_p = request.top_p == 0 ? 1 : request.top_p,
                      .top_p_within_top_k = request.top_k > 0}};
}

int token_limit(const Request& request, int slack) {
  constexpr int kUsualLimit = 3500;
  return request.max_tokens.value_or(request.duration ? count_codes(*request.duration) + slack : kUsualLimit);
}

}  // namespace impasto::music

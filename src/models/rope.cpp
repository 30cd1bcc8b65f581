#include "models/rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

#include "models/weight_store.hpp"

namespace impasto {
namespace {

constexpr float kTurn = 2 * std::numbers::pi_v<float>;

/// Llama 3.1: long waves are stretched, short ones kept, and those between blended.
void stretch_like_llama3(std::vector<float>& frequencies, const Config& parameters) {
  const float factor = parameters.positive("factor");
  const float low = parameters.positive("low_freq_factor");
  const float high = parameters.positive("high_freq_factor");
  const float trained = parameters.positive("original_max_position_embeddings");
  for (float& frequency : frequencies) {
    const float turns = trained * frequency / kTurn;
    const float kept = turns >= high ? 1 : std::max(0.0F, (turns - low) / std::max(high - low, 1e-6F));
    frequency = std::lerp(frequency / factor, frequency, kept);
  }
}

/// YaRN (arXiv 2309.00071). Returns the amplitude.
float stretch_like_yarn(std::vector<float>& frequencies, const Config& parameters, float theta, int context) {
  const float trained = parameters.positive("original_max_position_embeddings", static_cast<float>(context));
  const float factor = parameters.positive("factor", static_cast<float>(context) / trained);
  const auto width = static_cast<float>(2 * frequencies.size());
  const auto pair_that_turns = [&](float turns) {
    return width * std::log(trained / (turns * kTurn)) / (2 * std::log(theta));
  };

  float low = pair_that_turns(parameters.positive("beta_fast", 32));
  float high = pair_that_turns(parameters.positive("beta_slow", 1));
  if (parameters.flag("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0F);
  high = std::min(high, width - 1);
  if (low == high) high += 0.001F;
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const float stretched = std::clamp((static_cast<float>(i) - low) / (high - low), 0.0F, 1.0F);
    frequencies[i] = std::lerp(frequencies[i], frequencies[i] / factor, stretched);
  }

  const auto gain = [&](float weight) { return factor <= 1 ? 1 : 0.1F * weight * std::log(factor) + 1; };
  const float above = parameters.number("mscale", 0);
  const float below = parameters.number("mscale_all_dim", 0);
  return parameters.number("attention_factor", above != 0 && below != 0 ? gain(above) / gain(below) : gain(1));
}

}  // namespace

std::vector<float> plain_frequencies(int pairs, int width, float theta) {
  std::vector<float> frequencies(pairs);
  for (int i = 0; i < pairs; ++i) {
    frequencies[i] = 1 / std::pow(theta, static_cast<float>(2 * i) / static_cast<float>(width));
  }
  return frequencies;
}

Config rope_parameters(const Config& config) {
  return config.child(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
}

int stretched_context(const Config& parameters, int context) {
  if (parameters.text("rope_type", parameters.text("type", "")) != "yarn") return context;
  const float reach = parameters.positive("factor", 1) * parameters.positive("original_max_position_embeddings", 0);
  return std::max(context, static_cast<int>(std::min<float>(reach, Config::kMostSize)));
}

RopeWaves read_rope(const Config& parameters, int head_size, float theta, int context, float rotated_share) {
  theta = parameters.positive("rope_theta", theta);
  rotated_share = parameters.positive("partial_rotary_factor", rotated_share);
  const int pairs = static_cast<int>(static_cast<float>(head_size) * rotated_share) / 2;
  if (pairs < 1 || 2 * pairs > head_size) parameters.refuse("partial_rotary_factor", "it must be a share of the head");

  const char* type_key = parameters.has("rope_type") ? "rope_type" : "type";
  const std::string type = parameters.text(type_key, "default");
  // A partial rotation acts as a narrower head would; a proportional one keeps the whole head's fastest pairs.
  const int width = type == "proportional" ? head_size : 2 * pairs;
  std::vector<float> frequencies = plain_frequencies(pairs, width, theta);
  float amplitude = 1;
  if (type == "linear" || type == "proportional") {
    const float factor = parameters.positive("factor", 1);
    for (float& frequency : frequencies) frequency /= factor;
  } else if (type == "llama3") {
    stretch_like_llama3(frequencies, parameters);
  } else if (type == "yarn") {
    amplitude = stretch_like_yarn(frequencies, parameters, theta, context);
  } else if (type != "default" && type != "mrope" &&
             type != "dynamic") {  // dynamic scaling begins only past the context, which is refused
    parameters.refuse(type_key, "Impasto has default, linear, dynamic, llama3, yarn and proportional",
                      ErrorKind::unsupported);
  }
  return {std::move(frequencies), width / 2, amplitude};
}

Rope RopeWaves::load(WeightStore& store) const { return {store.constant(frequencies), pair_distance, amplitude}; }

Rope load_rope(WeightStore& store, const Config& parameters, int head_size, float theta, int context,
               float rotated_share) {
  return read_rope(parameters, head_size, theta, context, rotated_share).load(store);
}

}  // namespace impasto

#include "models/adapter_config.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "core/error.hpp"
#include "text/bpe/pattern.hpp"

namespace impasto {
namespace {

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; });
  return text;
}

bool starts_from_changed_weights(const Config& config) {
  std::string start;
  try {
    start = lower_case(config.text("init_lora_weights", ""));
  } catch (const Error&) {
    return false;  // true or false, for the usual starts
  }
  constexpr std::array<std::string_view, 6> kKeepWeights = {"", "gaussian", "eva", "orthogonal", "mica", "nora"};
  return std::ranges::count(kKeepWeights, start) == 0;
}

void check_peft(const Config& config) {
  constexpr std::string_view kMerge = "Impasto has plain LoRA and DoRA; merge this adapter into its model with PEFT";
  if (lower_case(config.text("peft_type", "lora")) != "lora")
    config.refuse("peft_type", kMerge, ErrorKind::unsupported);
  if (starts_from_changed_weights(config)) config.refuse("init_lora_weights", kMerge, ErrorKind::unsupported);
  for (const char* key : {"lora_bias", "use_qalora", "fan_in_fan_out"}) {
    if (config.flag(key, false)) config.refuse(key, kMerge, ErrorKind::unsupported);
  }
  for (const char* key : {"alora_invocation_tokens", "layer_replication", "trainable_token_indices", "use_bdlora",
                          "arrow_config", "kasa_config"}) {
    if (config.has(key)) config.refuse(key, kMerge, ErrorKind::unsupported);
  }
}

/// The first key that matches the module's name from a dot to its end, as a regular expression.
std::optional<std::string> find_pattern(const Config& patterns, std::string_view module) {
  for (const std::string& key : patterns.keys()) {
    bool matches = key == module;
    try {
      bpe::regex_pattern(fmt::format("^(?:.*\\.)?(?:{})$", key))(module, [&](size_t, size_t) { matches = true; });
    } catch (const Error&) {
      patterns.refuse(key, "its key must be a regular expression");
    }
    if (matches) return key;
  }
  return std::nullopt;
}

}  // namespace

AdapterConfig::AdapterConfig(const std::filesystem::path& path)
    : config_(Config::load(path)), is_peft_(config_.has("peft_type") || config_.has("lora_alpha")) {
  if (is_peft_) check_peft(config_);
  const std::string type = lower_case(config_.text("fine_tune_type", "lora"));
  if (type != "lora" && type != "dora" && type != "full") {
    config_.refuse("fine_tune_type", "Impasto has lora, dora and full", ErrorKind::unsupported);
  }
}

bool AdapterConfig::is_dora() const {
  return config_.flag("use_dora", false) || lower_case(config_.text("fine_tune_type", "")) == "dora";
}

bool AdapterConfig::targets_parameter(std::string_view ending) const {
  return std::ranges::any_of(config_.texts("target_parameters"),
                             [&](const std::string& name) { return name.ends_with(ending); });
}

int AdapterConfig::rank(std::string_view module) const {
  const Config patterns = config_.child("rank_pattern");
  const std::optional<std::string> key = find_pattern(patterns, module);
  return key ? patterns.size(*key) : config_.size("r", 8);
}

float AdapterConfig::scale(std::string_view module) const {
  if (!is_peft_) {
    if (config_.has("lora_parameters")) return config_.child("lora_parameters").number("scale");
    return config_.number("alpha", 0.1F) / static_cast<float>(config_.size("rank"));
  }
  const Config patterns = config_.child("alpha_pattern");
  const std::optional<std::string> key = find_pattern(patterns, module);
  const float alpha = key ? patterns.number(*key) : config_.number("lora_alpha", 8);
  const auto size = static_cast<float>(rank(module));
  return alpha / (config_.flag("use_rslora", false) ? std::sqrt(size) : size);
}

}  // namespace impasto

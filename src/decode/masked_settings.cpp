#include "decode/masked_settings.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <limits>
#include <string>
#include <string_view>

#include "core/error.hpp"
#include "models/nemotron_canvas.hpp"

namespace impasto {
namespace {

using enum MaskedLoop;

// In the order of their enumerations.
constexpr std::array<std::string_view, 8> kLoops = {"llada2.0", "llada2.1", "sdar",     "bd3lm",
                                                    "mdlm",     "dream",    "nemotron", "linear_speculative"};
constexpr std::array<std::string_view, 5> kSamplers = {"native", "fixed", "confidence_threshold_ref",
                                                       "confidence_threshold_bound", "cumulative_error"};
constexpr std::array<std::string_view, 4> kOrders = {"origin", "maskgit_plus", "topk_margin", "entropy"};

template <typename Enum>
std::optional<Enum> find_named(std::span<const std::string_view> names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin()));
}

/// What tells apart the loops that share a config: the request, else the model's name.
std::string loop_hint(const Task& task) {
  std::string text = task.options.masked_loop.empty() ? task.model->name : task.options.masked_loop;
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

/// The one that the hint names last, else the usual one.
MaskedLoop either_loop(const Task& task, MaskedLoop usual, MaskedLoop other) {
  const std::string text = loop_hint(task);
  const size_t named = text.rfind(name_of(other));
  return named != std::string::npos && text.find(name_of(usual), named) == std::string::npos ? other : usual;
}

bool is_speculative(std::string_view generation_mode) { return generation_mode.starts_with("linear_spec"); }

MaskedLoop find_loop(const Task& task) {
  const std::string& type = task.model->model_type;
  if (type == "llada2_moe") return either_loop(task, llada2_0, llada2_1);
  if (type == "sdar") return sdar;
  if (type == "llada") return mdlm;
  if (type == "Dream") return dream;
  if (type != "nemotron_labs_diffusion") return either_loop(task, bd3lm, mdlm);
  const std::string& mode = task.options.generation_mode;
  return is_speculative(mode.empty() ? task.model->config.text("default_generation_mode", "") : mode)
             ? linear_speculative
             : nemotron;
}

Token find_mask(const Task& task) {
  if (!task.model->mask_token) {
    fail(ErrorKind::bad_checkpoint, "the model has no mask token; add mask_token_id to its config.json");
  }
  if (std::ranges::count(task.reply_template, *task.model->mask_token) > 0) {
    fail(ErrorKind::invalid_argument, "the template holds the mask token; write a hole as {{{{1}}}} instead");
  }
  return *task.model->mask_token;
}

/// An option, or else the checkpoint's default_diffusion_NAME.
class Defaults {
 public:
  explicit Defaults(const Config& config) : config_(&config) {}

  float probability(std::optional<float> given, std::string_view name, float usual) const {
    const float value = given ? *given : config_->number(key(name), usual);
    if (value < 0 || value > 1) config_->refuse(key(name), "it must be from 0 to 1");
    return value;
  }
  std::optional<int> size(std::optional<int> given, std::string_view name) const {
    return given || !config_->has(key(name)) ? given : config_->size(key(name));
  }
  int count(std::optional<int> given, std::string_view name, int usual) const {
    return given ? *given : config_->count(key(name), usual);
  }

 private:
  static std::string key(std::string_view name) { return "default_diffusion_" + std::string(name); }

  const Config* config_;
};

Blocks find_blocks(const MaskedSettings& settings, const Task& task) {
  constexpr int kMostBlock = 4096;
  if (settings.loop == dream) return Blocks::bidirectional(task.prompt_size());
  const int size = task.options.block_length.value_or(settings.loop == sdar ? 4 : 32);
  const bool is_mixed = settings.loop == nemotron && settings.ar_weight > 0;
  if (const int most = is_mixed ? NemotronCanvas::kMostRows : kMostBlock; size > most) {
    fail(ErrorKind::invalid_argument, "block_length must be at most {}{}, not {}", most,
         is_mixed ? " with ar_weight" : "", size);
  }
  return {size, settings.is_aligned() ? 0 : task.prompt_size()};
}

float usual_threshold(MaskedLoop loop) {
  if (loop == llada2_0 || loop == llada2_1) return 0.95F;
  return loop == sdar ? 0.85F : 0.9F;
}

/// dLLM's loops judge a draw by the model's own distribution; the others by the one that it was drawn from.
bool judges_untempered(MaskedLoop loop) { return loop == mdlm || loop == bd3lm; }

Sampling find_sampling(const MaskedSettings& settings, const Task& task) {
  const GenerationOptions& options = task.options;
  Sampling sampling{.seed = task.seed, .top_count = settings.order == MaskOrder::margin ? 2 : 0};
  const float temperature = options.temperature.value_or(settings.loop == sdar ? 1 : 0);
  if (temperature == 0) return sampling;
  sampling.draw_temperature = 1;
  (judges_untempered(settings.loop) ? sampling.draw_temperature : sampling.temperature) =
      std::max(temperature, 1e-6F);  // any colder could overflow the logits
  sampling.filters = {.top_k = options.top_k, .top_p = options.top_p, .top_p_within_top_k = settings.loop != dream};
  return sampling;
}

void read_editing(MaskedSettings& settings, const GenerationOptions& options, const Defaults& defaults) {
  const bool was_trained_to = settings.loop == llada2_1;
  const float threshold =
      defaults.probability(options.editing_threshold, "editing_threshold", was_trained_to ? 0.9F : 1);
  if (threshold == 1) return;
  settings.editing = {threshold,
                      std::min(defaults.count(options.max_post_steps, "max_post_steps", 16), Config::kMostSize),
                      std::max(1, defaults.count(options.stability_steps, "stability_steps", was_trained_to ? 1 : 2))};
}

void read_sampler(MaskedSettings& settings, const GenerationOptions& options, const Config& config) {
  const std::string name =
      options.sampler.empty() ? config.text("default_diffusion_sampler", "native") : options.sampler;
  const auto sampler = find_named<NemotronSampler>(kSamplers, name);
  if (!sampler) config.refuse("default_diffusion_sampler", "Impasto has no such sampler; choose one with --sampler");
  settings.sampler = *sampler;
  settings.sampling_scaling_factor = options.sampling_scaling_factor.value_or(
      sampler == NemotronSampler::threshold_bound ? config.number("default_diffusion_sampling_scaling_factor", 2) : 1);
}

void refuse_unused(const MaskedSettings& settings, const GenerationOptions& options) {
  using enum NemotronSampler;
  const MaskedLoop loop = settings.loop;
  const auto uses = [&](NemotronSampler sampler) { return loop == nemotron && settings.sampler == sampler; };
  const bool can_edit = loop == llada2_0 || loop == llada2_1;
  const auto require = [&](bool is_given, std::string_view name, bool applies) {
    if (!is_given || applies) return;
    std::string what = fmt::format("the {} loop", name_of(loop));
    if (loop == nemotron) what += fmt::format(" with sampler {}", kSamplers[static_cast<size_t>(settings.sampler)]);
    if (can_edit && !settings.editing) what += " without editing";
    fail(ErrorKind::invalid_argument, "{} does not apply to {}; leave it out", name, what);
  };
  require(!options.masked_loop.empty(), "masked_loop " + options.masked_loop, options.masked_loop == name_of(loop));
  require(is_speculative(options.generation_mode), "generation_mode " + options.generation_mode,
          loop == linear_speculative);
  require(options.kv_bits.has_value(), "kv_bits", !settings.is_bidirectional());
  require(options.block_length.has_value(), "block_length", loop != dream);
  require(options.threshold.has_value(), "threshold", loop != linear_speculative);
  require(options.max_denoising_steps.has_value(), "max_denoising_steps", loop != linear_speculative);
  require(options.num_to_transfer.value_or(1) != 1, "num_to_transfer", settings.is_aligned() || uses(fixed));
  require(options.max_transfer_per_step.has_value(), "max_transfer_per_step",
          settings.is_aligned() || (loop == nemotron && !uses(native)));
  require(options.min_threshold.has_value(), "min_threshold", settings.is_aligned() || uses(threshold_bound));
  require(options.editing_threshold.value_or(1) != 1, "editing_threshold", can_edit);
  require(options.max_post_steps.has_value(), "max_post_steps", settings.editing.has_value());
  require(options.stability_steps.has_value(), "stability_steps", settings.editing.has_value());
  require(!options.sampler.empty(), "sampler", loop == nemotron);
  require(options.sampling_scaling_factor.has_value(), "sampling_scaling_factor",
          uses(threshold_ref) || uses(threshold_bound));
  require(options.ar_weight != 0, "ar_weight", loop == nemotron);
  if (options.ar_weight != 0 && options.cfg_scale != 1) {
    fail(ErrorKind::invalid_argument, "cfg_scale does not go with ar_weight; drop one of them");
  }
  require(!options.alg.empty(), "alg", loop == dream);
}

}  // namespace

std::string_view name_of(MaskedLoop loop) { return kLoops[static_cast<size_t>(loop)]; }

MaskedSettings::MaskedSettings(const Task& task)
    : loop(find_loop(task)), mask(find_mask(task)), ar_weight(task.options.ar_weight) {
  is_loop_a_guess = (loop == bd3lm || loop == llada2_0) && loop_hint(task).find(name_of(loop)) == std::string::npos;
  const GenerationOptions& options = task.options;
  const Defaults defaults(task.model->config);
  if (loop == llada2_0 || loop == llada2_1) read_editing(*this, options, defaults);
  if (loop == nemotron) read_sampler(*this, options, task.model->config);
  if (loop == dream) order = find_named<MaskOrder>(kOrders, options.alg).value_or(MaskOrder::random);
  refuse_unused(*this, options);

  blocks = find_blocks(*this, task);
  sampling = find_sampling(*this, task);
  threshold = defaults.probability(options.threshold, "threshold", usual_threshold(loop));
  min_threshold =
      std::min(threshold, defaults.probability(options.min_threshold, "min_threshold", loop == nemotron ? 0.45F : 1));
  steps = defaults.size(options.max_denoising_steps, "steps");
  if (loop == dream && steps > Config::kMostSize) {
    fail(ErrorKind::invalid_argument, "max_denoising_steps must be at most {} for Dream, not {}", Config::kMostSize,
         *steps);
  }
  num_to_transfer = defaults.size(options.num_to_transfer, "num_to_transfer").value_or(1);
  max_transfer_per_step =
      defaults.size(options.max_transfer_per_step, "max_transfer_per_step").value_or(std::numeric_limits<int>::max());
  if (num_to_transfer > max_transfer_per_step) {
    fail(ErrorKind::invalid_argument, "num_to_transfer is {}, but max_transfer_per_step allows {}; change one of them",
         num_to_transfer, max_transfer_per_step);
  }
}

float MaskedSettings::confidence(const RowSummary& summary) const {
  return std::min(1.0F, summary.draw.probability / (judges_untempered(loop) ? 1 : summary.kept_mass));
}

}  // namespace impasto

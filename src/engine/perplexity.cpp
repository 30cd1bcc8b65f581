#include "impasto/perplexity.hpp"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "cache/track.hpp"
#include "core/error.hpp"
#include "core/memory.hpp"
#include "engine/engine.hpp"
#include "engine/scoring.hpp"

namespace impasto {
namespace {

using Passage = std::vector<Token>;

/// Sums over the predicted positions.
struct Sums {
  int tokens = 0;
  double loss = 0;
  double excess = 0;  // of the loss over the reference's
  double squared_excess = 0;
  double divergence = 0;
  int same_argmax = 0;

  void compare(Token token, std::span<const float> ours, std::span<const float> theirs) {
    const double difference = theirs[token] - ours[token];
    excess += difference;
    squared_excess += difference * difference;
    for (size_t id = 0; id < ours.size(); ++id) {
      if (const float probability = std::exp(theirs[id]); probability > 0)
        divergence += probability * (theirs[id] - ours[id]);
    }
    if (std::ranges::max_element(ours) - ours.begin() == std::ranges::max_element(theirs) - theirs.begin())
      ++same_argmax;
  }

  PerplexityResult::Comparison comparison() const {
    const double count = tokens;
    const double mean = excess / count;
    const double variance = std::max(squared_excess / count - mean * mean, 0.0);
    return {.reference_perplexity = std::exp((loss - excess) / count),
            .change = std::expm1(mean),
            .change_error = std::exp(mean) * std::sqrt(variance / std::max(count - 1, 1.0)),
            .kl_divergence = divergence / count,
            .same_argmax = same_argmax / count};
  }
};

void check_options(const PerplexityOptions& options, std::string_view text) {
  if (options.window < 2) fail(ErrorKind::invalid_argument, "window must be at least 2, not {}", options.window);
  if (options.max_tokens < 0) fail(ErrorKind::invalid_argument, "max-tokens must be non-negative");
  if (!options.compare && !options.reference.empty()) {
    fail(ErrorKind::invalid_argument, "a reference is named, but no comparison is wanted; drop one of the two");
  }
  check_option_values(options.cache);
  CacheSettings::from_options(options.cache);
  if (text.empty()) fail(ErrorKind::invalid_argument, "the text is empty; give a few thousand tokens");
}

/// Each starts with the tokenizer's start token, if it has one.
std::vector<Passage> cut_windows(const Model& model, std::string_view text, const PerplexityOptions& options) {
  const ModelInfo& info = model.info();
  if (std::ranges::count(info.decoders, DecoderKind::autoregressive) == 0) {
    fail(ErrorKind::unsupported, "perplexity needs an autoregressive model, and {} is a diffusion model",
         info.model_type);
  }
  if (options.window > info.context) {
    fail(ErrorKind::invalid_argument, "window is {}, but the context holds {}; lower it", options.window, info.context);
  }
  std::vector<Token> tokens = model.processor().encode(text);
  if (options.max_tokens > 0 && std::ssize(tokens) > options.max_tokens) tokens.resize(options.max_tokens);
  Passage start = model.processor().encode("a", true);
  start.resize(start.front() == model.processor().encode("a").front() ? 0 : 1);

  std::vector<Passage> windows;
  for (const Token token : tokens) {
    if (windows.empty() || std::ssize(windows.back()) == options.window) windows.push_back(start);
    windows.back().push_back(token);
  }
  std::erase_if(windows, [](const Passage& window) { return window.size() < 2; });
  if (windows.empty()) fail(ErrorKind::invalid_argument, "the text has no token to predict; give a longer one");
  return windows;
}

/// The last token of a window is only predicted, so it attends to nothing.
void check_cache_matters(const GenerationOptions& cache, const Passage& longest) {
  const int rows = static_cast<int>(longest.size()) - 1;
  if (cache.kv_bits && cache.quantized_kv_start >= rows) {
    fail(ErrorKind::invalid_argument,
         "no window of {} tokens reaches position {}, where quantizing starts; lower --quantized-kv-start or raise "
         "--window",
         longest.size(), cache.quantized_kv_start);
  }
  if (cache.max_kv_size && *cache.max_kv_size >= rows) {
    fail(ErrorKind::invalid_argument,
         "a cache of {} holds all of a window of {} tokens; lower --max-kv-size or raise --window", *cache.max_kv_size,
         longest.size());
  }
}

std::optional<Model> load_reference(const Model& model, const PerplexityOptions& options) {
  if (!options.compare) return std::nullopt;
  const Source& source = options.load.source;
  LoadOptions load{
      .source = source, .device = options.load.device, .dtype = Precision::float32, .threads = options.load.threads};
  load.source.force_download = false;
  if (!options.reference.empty()) {
    load.source = {.model = options.reference, .progress = source.progress, .notice = source.notice};
  } else if (model.engine()->model().plan.store.declared) {
    if (source.notice) source.notice("No KL divergence: give --reference the model that this one was quantized from");
    return std::nullopt;
  }
  try {
    return Model::load(load);
  } catch (const Error& error) {
    fail(error.kind(), "cannot load the reference, which --no-compare does without: {}", error.what());
  }
}

/// Room for the reference's log-probabilities at every position of a window.
std::vector<float> allocate_rows(size_t positions, size_t vocabulary) {
  const size_t bytes = positions * vocabulary * sizeof(float);
  if (bytes > available_host_memory()) {
    fail(ErrorKind::out_of_resources, "comparing a window takes {} of memory; lower --window", format_bytes(bytes));
  }
  return std::vector<float>(positions * vocabulary);
}

}  // namespace

PerplexityResult measure_perplexity(const PerplexityOptions& options, std::string_view text) {
  check_options(options, text);
  const Model model = Model::load(options.load);
  const std::vector<Passage> windows = cut_windows(model, text, options);
  check_cache_matters(options.cache, windows.front());
  const size_t vocabulary = model.info().vocabulary;
  const std::optional<Model> reference = load_reference(model, options);
  if (reference &&
      (reference->info().vocabulary != model.info().vocabulary || cut_windows(*reference, text, options) != windows)) {
    fail(ErrorKind::invalid_argument, "the reference {} has another vocabulary; name the model that this one came from",
         quote(options.reference));
  }

  std::vector<float> expected = allocate_rows(reference ? windows.front().size() : 0, vocabulary);
  const auto expected_at = [&](int position) { return std::span(expected).subspan(position * vocabulary, vocabulary); };
  const ProgressCallback& progress = options.load.source.progress;
  Sums sums;
  for (size_t index = 0; index < windows.size(); ++index) {
    const Passage& window = windows[index];
    if (progress) progress({"Scoring", index, windows.size()});
    if (reference) {
      reference->score(window, 1, [&](int position, std::span<const float> logprobs) {
        std::ranges::copy(logprobs, expected_at(position).begin());
      });
    }
    score(*model.engine(), window, 1, options.cache, [&](int position, std::span<const float> logprobs) {
      ++sums.tokens;
      sums.loss -= logprobs[window[position]];
      if (reference) sums.compare(window[position], logprobs, expected_at(position));
    });
  }
  if (progress) progress({"Scoring", windows.size(), windows.size()});
  return {.model = model.info(),
          .tokens = sums.tokens,
          .perplexity = std::exp(sums.loss / sums.tokens),
          .comparison = reference ? std::optional(sums.comparison()) : std::nullopt};
}

std::string PerplexityResult::to_json() const {
  Json json = {{"model_type", model.model_type},     {"device", model.device}, {"weight_format", model.weight_format},
               {"weight_bytes", model.weight_bytes}, {"tokens", tokens},       {"perplexity", perplexity}};
  if (comparison) {
    json["reference_perplexity"] = comparison->reference_perplexity;
    json["change"] = comparison->change;
    json["change_error"] = comparison->change_error;
    json["kl_divergence"] = comparison->kl_divergence;
    json["same_argmax"] = comparison->same_argmax;
  }
  return json.dump();
}

}  // namespace impasto

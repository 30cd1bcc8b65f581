#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "core/random.hpp"
#include "core/stopwatch.hpp"
#include "engine/engine.hpp"
#include "impasto/music.hpp"
#include "music/phases.hpp"
#include "music/request_rules.hpp"
#include "music/sampling.hpp"

namespace impasto::music {
namespace {

/// What the Qwen tokenizer makes of the usual unconditional prompt.
constexpr int kUnconditionalTokens = 33;

/// The published planners end their vocabulary with the codes.
CodeTokens last_tokens(const ModelInfo& model) {
  const Token first = model.vocabulary - kCodeTokens;
  if (first <= 0) {
    fail(ErrorKind::invalid_argument, "a planner's vocabulary ends with {} codes, but this one has {} tokens in all",
         kCodeTokens, model.vocabulary);
  }
  return {{first, first + kCodebookSize}, {first, model.vocabulary}};
}

std::vector<Token> random_prompt(int size, const CodeTokens& tokens) {
  std::vector<Token> prompt(size);
  const RandomKey key{.seed = prompt.size()};
  for (int at = 0; at < size; ++at) prompt[at] = static_cast<Token>(to_range(random_word(key, at), tokens.all.first));
  return prompt;
}

}  // namespace

BenchmarkResult benchmark(const BenchmarkOptions& options) {
  if (options.repeats < 1 || options.prompt_tokens < 1 || options.prompt_tokens > Config::kMostSize) {
    fail(ErrorKind::invalid_argument, "repeats and prompt_tokens must be from 1 to {}", Config::kMostSize);
  }
  Request request = application_request(Mode::generate);
  request.duration = options.duration;
  for (const int batch : options.batches) {
    request.batch = batch;
    request = tidied(request);
  }
  const Model model(std::make_shared<Engine>(load_random_model(Config::load(options.load.source.model), options.load)));
  const CodeTokens tokens = last_tokens(model.info());
  const Prompts prompts{random_prompt(options.prompt_tokens, tokens), random_prompt(kUnconditionalTokens, tokens)};

  BenchmarkResult result{.model = model.info(), .codes = count_codes(options.duration)};
  for (const int batch : options.batches) {
    std::vector<uint64_t> seeds(batch);
    std::vector<double> times;
    for (int repeat = 0; repeat < options.repeats; ++repeat) {
      std::iota(seeds.begin(), seeds.end(), repeat * batch);
      const Stopwatch stopwatch;
      write_codes(model, tokens, request, prompts, seeds);
      times.push_back(stopwatch.seconds());
    }
    std::ranges::sort(times);
    result.seconds.push_back(times[times.size() / 2]);
  }
  return result;
}

}  // namespace impasto::music

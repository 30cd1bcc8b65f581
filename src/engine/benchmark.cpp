#include "impasto/benchmark.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "engine/engine.hpp"
#include "engine/step_profile.hpp"

namespace impasto {
namespace {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

bool is_bare_config(const std::filesystem::path& path) {
  std::error_code absent;
  if (is_regular_file(path, absent)) return path.extension() == ".json";
  return exists(path / "config.json", absent) &&
         std::ranges::none_of(std::filesystem::directory_iterator(path, absent),
                              [](const auto& entry) { return entry.path().extension() != ".json"; });
}

std::unique_ptr<LoadedModel> load_for_timing(const BenchmarkOptions& options) {
  const std::filesystem::path path = options.load.source.model;
  if (!options.random_weights && !options.load.random_weights && !is_bare_config(path)) return load_model(options.load);
  std::error_code absent;
  if (is_regular_file(path, absent)) return load_random_model(Config::load(path), options.load);
  const auto folder = locate_checkpoint(request_for(options.load.source, FileSet::config));
  auto model = load_random_model(Config::load(folder / "config.json"), options.load);
  if (exists(folder / "tokenizer.json", absent))
    model->text = std::make_shared<const TextModel>(folder);  // for a constraint
  return model;
}

/// A batch of requests with random prompts.
class Trial {
 public:
  Trial(Engine& engine, const BenchmarkOptions& options, int seed) : engine_(&engine) {
    const LoadedModel& model = engine.model();
    for (int index = 0; index < options.batch; ++index) {
      const RandomKey key{static_cast<uint64_t>(seed), static_cast<uint32_t>(index)};
      std::vector<Token> prompt(std::min(options.prompt_tokens, model.info.context));
      for (size_t i = 0; i < prompt.size(); ++i) prompt[i] = to_range(random_word(key, i), model.info.vocabulary);
      Order order = check_request(model, std::move(prompt), options.generation);
      order.stop_tokens.clear();
      order.task.commit_tokens = options.commit_tokens;
      jobs_.push_back(std::make_unique<Job>(engine, std::move(order)));
    }
    for (const auto& job : jobs_) engine.add(*job);
  }
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() {
    for (const auto& job : jobs_) engine_->remove(*job);
  }

  DecoderKind decoder() const { return jobs_.front()->order.decoder; }
  bool is_running() const {
    return std::ranges::all_of(jobs_, [](const auto& job) { return job->is_running; });
  }

  /// Returns whether that took a pass.
  bool read_prompts() {
    const bool has_spans = !jobs_.front()->lane.spans.empty();
    while (!std::ranges::all_of(jobs_, [](const auto& job) { return job->has_read_prompt; })) step();
    return has_spans;
  }

  /// Returns how many tokens came of it.
  int step(std::vector<double>* op_seconds = nullptr) {
    engine_->advance(op_seconds);
    int tokens = 0;
    for (const auto& job : jobs_) {
      if (job->lane.failure) std::rethrow_exception(job->lane.failure);
      while (const auto event = job->results.pop()) tokens += static_cast<int>(event->token_ids.size());
    }
    return tokens;
  }

  /// A GPU may still be finishing a step whose answers have come, and reading any result waits for that.
  void await_device() const {
    float logit = 0;
    const Tensor logits = engine_->scheduler().pass().logits();
    if (logits) engine_->model().backend->download(&logit, logits.data, sizeof logit);
  }

 private:
  Engine* engine_;
  std::vector<std::unique_ptr<Job>> jobs_;
};

void check_benchmark(const BenchmarkOptions& options) {
  constexpr int kMost = 1 << 20;
  for (const auto& [name, value] : {std::pair("prompt-tokens", options.prompt_tokens),
                                    {"steps", options.steps},
                                    {"repeats", options.repeats},
                                    {"batch", options.batch}}) {
    if (value < 1 || value > kMost)
      fail(ErrorKind::invalid_argument, "{} must be between 1 and {}, not {}", name, kMost, value);
  }
  if (options.commit_tokens < 0) fail(ErrorKind::invalid_argument, "commit-tokens must be non-negative");
}

/// Also warms the device up: its libraries load, its graphs are captured and the weights are paged in.
void add_profile(BenchmarkResult& result, Engine& engine, const BenchmarkOptions& options) {
  constexpr int kWarmSteps = 3;
  Trial trial(engine, options, 0);
  result.decoder = trial.decoder();
  if (options.commit_tokens > 0 && result.decoder != DecoderKind::rolling) {
    fail(ErrorKind::invalid_argument, "commit-tokens applies only to the rolling decoder; add --decoder rolling");
  }
  trial.read_prompts();
  if (!trial.is_running()) fail(ErrorKind::invalid_argument, "there is no step to time; raise max_tokens");
  std::vector<double> op_seconds;
  for (int step = 0; step < kWarmSteps && trial.is_running(); ++step) trial.step(&op_seconds);

  const Pass& pass = engine.scheduler().pass();
  StepProfile profile = profile_step(*engine.model().backend, pass, op_seconds);
  result.step_rows = pass.batch().rows();
  result.experts_touched = profile.experts_touched;
  result.phases = std::move(profile.phases);
  for (const PhaseTime& phase : result.phases) result.step_bytes += phase.bytes;
}

}  // namespace

BenchmarkResult benchmark(const BenchmarkOptions& options) {
  check_benchmark(options);
  const auto engine = std::make_shared<Engine>(load_for_timing(options));
  BenchmarkResult result{.model = engine->model().info, .random_weights = engine->model().weights->is_random()};
  add_profile(result, *engine, options);

  std::vector<double> prefill_rates;
  std::vector<double> decode_rates;
  std::vector<double> step_times;
  for (int repeat = 1; repeat <= options.repeats; ++repeat) {
    Trial trial(*engine, options, repeat);
    const Stopwatch prefill;
    const double prompt_tokens = trial.read_prompts() ? options.prompt_tokens : 0;
    prefill_rates.push_back(prompt_tokens * options.batch / prefill.seconds());

    const Stopwatch decode;
    int steps = 0;
    int tokens = 0;
    for (; steps < options.steps && trial.is_running(); ++steps) {
      tokens += trial.step();
      result.kv_bytes = std::max<uint64_t>(result.kv_bytes, engine->scheduler().cache_bytes_in_use());
    }
    trial.await_device();
    decode_rates.push_back(tokens / decode.seconds());
    step_times.push_back(decode.seconds() / std::max(steps, 1));
  }
  result.prefill_tps = median(prefill_rates);
  result.decode_tps = median(decode_rates);
  result.step_seconds = median(step_times);

  Backend& backend = *engine->model().backend;
  result.peak_memory = backend.memory().peak;  // before the buffer that measures the bandwidth
  result.read_bandwidth = backend.measure_read_bandwidth();
  result.bandwidth_share = static_cast<double>(result.step_bytes) / result.step_seconds / result.read_bandwidth;
  return result;
}

}  // namespace impasto

#include "impasto/model.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.hpp"
#include "engine/engine.hpp"
#include "engine/scoring.hpp"

namespace impasto {
namespace {

/// An event leaves the engine with logits, so that its reader spends this time and not the thread that runs the model.
void to_logprobs(std::vector<float>& logits) {
  if (logits.empty()) return;
  const float greatest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - greatest);
  const auto log_sum = static_cast<float>(std::log(sum));
  for (float& value : logits) value = value - greatest - log_sum;
}

}  // namespace

Conversation::Conversation() : kept_(std::make_shared<KeptCache>()) {}

Generation::Generation(std::shared_ptr<Engine> engine, std::unique_ptr<Job> job)
    : engine_(std::move(engine)), job_(std::move(job)) {}

Generation::Generation(Generation&& other) noexcept = default;

Generation& Generation::operator=(Generation&& other) noexcept {
  Generation old(std::move(*this));
  engine_ = std::move(other.engine_);
  job_ = std::move(other.job_);
  return *this;
}

Generation::~Generation() {
  if (job_) engine_->release(std::move(job_));
}

std::optional<GenerationResult> Generation::next() {
  std::vector<GenerationResult> events = engine_->take_events(*job_, 1);
  if (events.empty()) return std::nullopt;
  to_logprobs(events.front().logprobs);
  return std::move(events.front());
}

std::vector<GenerationResult> Generation::take(std::chrono::milliseconds patience) {
  constexpr std::chrono::milliseconds kLongest = std::chrono::hours(24 * 365);  // far from overflowing the clock
  const auto deadline = Engine::Clock::now() + std::clamp(patience, {}, kLongest);
  std::vector<GenerationResult> events = engine_->take_events(*job_, std::numeric_limits<size_t>::max(), deadline);
  for (GenerationResult& event : events) to_logprobs(event.logprobs);
  return events;
}

void Generation::cancel() const noexcept { job_->is_cancelled = true; }

Model Model::load(const LoadOptions& options) {
  auto prefix_cache = std::make_shared<PrefixCache>(options.prefix_cache);  // an unusable folder is refused at once
  return Model(std::make_shared<Engine>(load_model(options), std::move(prefix_cache)));
}

const ModelInfo& Model::info() const { return engine_->model().info; }

Processor Model::processor() const { return Processor(engine_->model().text); }

DecoderKind Model::decoder_for(const GenerationOptions& options) const { return choose_decoder(info(), options); }

Generation Model::stream(Request request) const { return std::move(fork(std::move(request), 1).front()); }

std::vector<Generation> Model::fork(Request request, int count, std::span<const uint64_t> seeds) const {
  constexpr int kMostForks = 1024;
  if (count < 1 || count > kMostForks) {
    fail(ErrorKind::invalid_argument, "the number of replies must be between 1 and {}, not {}", kMostForks, count);
  }
  if (std::ssize(seeds) > count) {
    fail(ErrorKind::invalid_argument, "there are {} seeds for {} replies; give at most one for each", seeds.size(),
         count);
  }
  std::shared_ptr<KeptCache> conversation = request.conversation ? request.conversation->kept_ : nullptr;
  const NoticeCallback notice = request.notice;
  std::shared_ptr<PrefixCache> prefix_cache = request.prefix_cache ? request.prefix_cache : engine_->prefix_cache();
  if (request.options.no_prefix_cache) prefix_cache.reset();
  std::vector<Order> orders(count, check_request(engine_->model(), std::move(request)));
  for (size_t index = 0; index < orders.size(); ++index) {
    orders[index].prefix_cache = prefix_cache;
    uint64_t& seed = orders[index].task.seed;
    seed = index < seeds.size() ? seeds[index] : seed + index;
  }
  return engine_->start(std::move(orders), std::move(conversation), notice);
}

GenerationResult Model::generate(Request request) const {
  Generation generation = stream(std::move(request));
  GenerationResult result;
  while (std::optional<GenerationResult> event = generation.next()) result.append(std::move(*event));
  return result;
}

void Model::score(std::span<const Token> tokens, int first, const ScoreCallback& callback) const {
  impasto::score(*engine_, tokens, first, {}, callback);
}

void Model::limit_running(int count) const { engine_->limit_running(count); }

ModelMetrics Model::metrics() const { return engine_->metrics(); }

bool Model::offload() const { return engine_->offload(); }

}  // namespace impasto

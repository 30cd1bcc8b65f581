#include "engine/engine.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "decode/decoders.hpp"

namespace impasto {
namespace {

class LaneRedrawer : public Redrawer {
 public:
  LaneRedrawer(Scheduler& scheduler, const Lane& lane) : scheduler_(&scheduler), lane_(&lane) {}

  RowSummary redraw(int query, std::span<const uint32_t> allowed) override {
    return scheduler_->redraw(*lane_, query, allowed);
  }
  RowSummary replace(int query, std::span<const float> logits) override {
    return scheduler_->replace(*lane_, query, logits);
  }

 private:
  Scheduler* scheduler_;
  const Lane* lane_;
};

Order with_constraint(Order order, const ConstraintCache::Lease& constraint) {
  if (constraint) order.task.constraint = constraint->matcher.get();
  return order;
}

}  // namespace

KeptCache::~KeptCache() {
  if (engine) engine->free_cache(std::move(cache));
}

Job::Job(Engine& engine, Order checked)
    : constraint(has_constraint(checked.task.options) ? engine.constraints().lease(checked.task.options) : nullptr),
      order(with_constraint(std::move(checked), constraint)),
      results(engine.model(), order),
      decoder(make_decoder(order.decoder, order.task, results.reply())),
      lane{.chunk_rows = std::min(order.task.options.prefill_step_size, engine.model().most_chunk_rows),
           .may_redraw = constraint != nullptr} {}

void Job::plan_step() {
  lane.clear_step();
  decoder->plan(lane.spans);
}

Engine::Engine(std::unique_ptr<LoadedModel> model)
    : model_(std::move(model)), scheduler_(*model_->backend, *model_->network), constraints_(*model_) {}

void Engine::add(Job& job) {
  const std::scoped_lock lock(mutex_);
  KeptCache* kept = job.conversation.get();
  if (kept != nullptr && kept->engine && (kept->engine.get() != this || !kept->cache)) {
    fail(ErrorKind::invalid_argument, "a conversation serves one reply of one model at a time; start another one");
  }
  job.plan_step();
  running_.push_back(&job);
  job.is_running = true;
  job.lane.cache = kept != nullptr && kept->cache ? std::move(kept->cache) : scheduler_.make_cache();
  if (kept == nullptr) return;
  kept->engine = shared_from_this();
  job.lane.cache->bookmark(job.order.task.prompt_size());  // templates drop the reasoning from earlier replies
}

void Engine::remove(Job& job) {
  const std::scoped_lock lock(mutex_);
  if (job.is_running) stop(job);
}

void Engine::free_cache(std::unique_ptr<SequenceCache> cache) {
  const std::scoped_lock lock(mutex_);
  cache.reset();
}

void Engine::stop(Job& job) {
  std::erase(running_, &job);
  job.is_running = false;
  scheduler_.retire(job.lane);
  if (job.conversation) job.conversation->cache = std::move(job.lane.cache);
  job.lane.cache.reset();
}

std::optional<GenerationResult> Engine::next_event(Job& job) {
  while (true) {
    const std::scoped_lock lock(mutex_);
    if (std::optional<GenerationResult> event = job.results.pop()) return event;
    if (job.lane.failure) std::rethrow_exception(std::exchange(job.lane.failure, nullptr));
    if (!job.is_running) return std::nullopt;
    advance();
  }
}

void Engine::advance(std::vector<double>* op_seconds) {
  lanes_.clear();
  for (Job* job : running_) {
    if (job->is_cancelled) job->results.reply().finish(FinishReason::cancelled);
    if (!job->results.reply().finished()) lanes_.push_back(&job->lane);
  }
  scheduler_.run_pass(lanes_, op_seconds);

  for (size_t index = 0; index < running_.size();) {
    Job& job = *running_[index];
    try {
      if (!job.lane.failure) absorb_steps(job);
    } catch (...) {
      job.lane.failure = std::current_exception();
    }
    if (job.lane.failure || job.results.reply().finished()) {
      stop(job);
    } else {
      ++index;
    }
  }
}

void Engine::absorb_steps(Job& job) {
  const Reply& reply = job.results.reply();
  if (!job.has_read_prompt) report_progress(job);
  while (!reply.finished() && job.lane.is_step_done()) {
    if (std::exchange(job.has_read_prompt, true)) {
      job.results.end_step();
    } else {
      job.results.end_prompt(job.lane.reused_rows, !job.lane.spans.empty());
    }
    LaneRedrawer redrawer(scheduler_, job.lane);
    job.decoder->absorb({job.lane.summaries, job.lane.logits, &redrawer});
    if (!reply.finished()) job.plan_step();
  }
  if (reply.finished()) job.results.close();
}

void Engine::report_progress(Job& job) {
  job.shows_progress = job.progress && (job.shows_progress || !job.lane.is_step_done());
  if (!job.shows_progress) return;
  const uint64_t total = job.order.task.prompt.size();
  const bool is_over = job.lane.is_step_done() || job.results.reply().finished();
  job.progress(
      {"Reading the prompt", is_over ? total : std::min<uint64_t>(job.lane.cache->length(), total - 1), total});
}

}  // namespace impasto

// How threads share an engine. admission.cpp has the members that let a request in.

#include "engine/engine.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"

namespace impasto {
namespace {

/// While others wait, the runner keeps its own events waiting this long, which spares the device most changes of turn.
constexpr std::chrono::milliseconds kTurnLength{10};
constexpr size_t kMostUnreadBytes = size_t{8} << 20;

bool is_served(const Job& job) { return !job.is_running || (!job.is_dropped && job.results.has_unread()); }

bool is_past(std::optional<Engine::Clock::time_point> deadline) {
  return deadline && Engine::Clock::now() >= *deadline;
}

}  // namespace

/// The right to use the batcher. The lock must be held as it begins and ends, and it must be nobody's turn before.
class Engine::Turn {
 public:
  Turn(Engine& engine, Lock& lock) : engine_(&engine), lock_(&lock) { engine.runner_ = std::this_thread::get_id(); }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    if (!lock_->owns_lock()) lock_->lock();
    engine_->runner_.reset();
    engine_->turn_ended_.notify_all();
    engine_->wake_sleepers();
  }

  /// Does the work without the lock.
  template <typename Work>
  void run(Work work) {
    engine_->hand_in();
    lock_->unlock();
    work(engine_->batcher_);
    lock_->lock();
    engine_->publish();
  }

 private:
  Engine* engine_;
  Lock* lock_;
};

Engine::Engine(std::unique_ptr<LoadedModel> model, std::shared_ptr<PrefixCache> prefix_cache)
    : model_(std::move(model)),
      constraints_(*model_),
      cache_identity_(*model_),
      prefix_cache_(prefix_cache ? std::move(prefix_cache)
                                 : std::make_shared<PrefixCache>(PrefixCacheOptions{.enabled = false})),
      batcher_(*model_, [this] { feed_disk(); }) {}

Engine::~Engine() { batcher_.disk_writer().close(); }

std::vector<GenerationResult> Engine::take_events(Job& job, size_t most, std::optional<Clock::time_point> deadline) {
  Lock lock(mutex_);
  await(lock, job, deadline);
  std::vector<GenerationResult> events;
  while (events.size() < most && job.results.has_unread()) events.push_back(*job.results.pop());
  if (events.empty() && !job.is_running && job.lane.failure)
    std::rethrow_exception(std::exchange(job.lane.failure, nullptr));
  return events;
}

void Engine::release(std::unique_ptr<Job> job) {
  job->is_dropped = true;
  job->is_cancelled = true;
  std::vector<std::unique_ptr<Job>> released;  // destroyed without the lock, as they hold the caller's functions
  {
    const Lock lock(mutex_);
    orphans_.push_back(std::move(job));
    if (runner_ == std::this_thread::get_id()) return;
    released = std::exchange(orphans_, {});
  }
  for (const std::unique_ptr<Job>& each : released) remove(*each);
}

void Engine::remove(Job& job) {
  job.is_dropped = true;
  job.is_cancelled = true;
  Lock lock(mutex_);
  await(lock, job, {});
}

void Engine::forget(const KeptCache& conversation) {
  const Lock lock(mutex_);
  forgotten_.push_back(&conversation);
  if (!runner_) publish();
}

void Engine::forget_cleared_prefixes() {
  const Lock lock(mutex_);
  if (!runner_) publish();
}

void Engine::await_disk() {
  {
    const Lock lock(mutex_);
    refuse_runner();
  }
  batcher_.disk_writer().wait();
}

/// Passes feed the disk's writer. Where none comes, its own thread takes a turn at that.
void Engine::feed_disk() {
  Lock lock(mutex_);
  if (!turn_ended_.wait_for(lock, kTurnLength, [&] { return !runner_; })) return;
  Turn(*this, lock).run([](Batcher& batcher) { batcher.feed_disk(1); });
}

void Engine::refuse_runner() const {
  if (runner_ != std::this_thread::get_id()) return;
  fail(ErrorKind::invalid_argument,
       "a function of a request cannot wait for a reply of the same model; use another model or thread");
}

void Engine::limit_running(int count) {
  if (count < 0) fail(ErrorKind::invalid_argument, "the limit on running requests must be non-negative, not {}", count);
  const Lock lock(mutex_);
  most_running_ = count;
}

ModelMetrics Engine::metrics() {
  const Lock lock(mutex_);
  ModelMetrics metrics = metrics_;
  metrics.waiting = static_cast<int>(jobs_.size()) - metrics.running;
  metrics.cache_limit_bytes = batcher_.budget().limit();
  return metrics;
}

bool Engine::offload() {
  Lock lock(mutex_);
  turn_ended_.wait(lock, [&] { return !runner_ || !jobs_.empty(); });
  if (!jobs_.empty()) return false;
  Turn(*this, lock).run([](Batcher& batcher) { batcher.offload(); });
  return true;
}

void Engine::advance(std::vector<double>* op_seconds) {
  Lock lock(mutex_);
  turn_ended_.wait(lock, [&] { return !runner_; });
  Turn(*this, lock).run([&](Batcher& batcher) { batcher.advance(op_seconds); });
}

void Engine::await(Lock& lock, Job& job, std::optional<Clock::time_point> deadline) {
  while (!is_served(job) && !is_past(deadline)) {
    refuse_runner();
    if (runner_) {
      sleep(lock, job, deadline);
    } else if (job.is_cancelled) {
      Turn(*this, lock).run([](Batcher& batcher) { batcher.tidy(); });
    } else {
      run_passes(lock, job, deadline);
    }
  }
  wake_sleepers();
}

void Engine::run_passes(Lock& lock, const Job& job, std::optional<Clock::time_point> deadline) {
  const Clock::time_point end_of_turn = Clock::now() + kTurnLength;
  Turn turn(*this, lock);
  while (true) {
    turn.run([](Batcher& batcher) { batcher.advance(nullptr); });
    const bool stays_for_others = job.is_running && !sleepers_.empty() && Clock::now() < end_of_turn;
    if ((is_served(job) && !stays_for_others) || is_past(deadline)) return;
    wake_sleepers();
  }
}

void Engine::sleep(Lock& lock, Job& job, std::optional<Clock::time_point> deadline) {
  sleepers_.push_back(&job);
  if (deadline) {
    job.wake.wait_until(lock, *deadline);
  } else {
    job.wake.wait(lock);
  }
  std::erase(sleepers_, &job);
}

/// Each thread that wakes up wakes two more, so that the runner does not spend its time on all of them.
void Engine::wake_sleepers() {
  const auto wake_first = [&](bool served) {
    const auto sleeper = std::ranges::find(sleepers_, served, [](const Job* job) { return is_served(*job); });
    if (sleeper == sleepers_.end()) return;
    (*sleeper)->wake.notify_one();
    sleepers_.erase(sleeper);
  };
  if (!runner_) wake_first(false);  // to take the next turn
  wake_first(true);
  wake_first(true);
}

void Engine::hand_in() {
  for (Job* job : arrivals_) batcher_.enqueue(*job);
  arrivals_.clear();
  for (Job* job : jobs_) job->is_behind = job->results.unread_bytes() > kMostUnreadBytes;
  batcher_.limit_running(most_running_);
}

void Engine::publish() {
  for (const KeptCache* conversation : forgotten_) batcher_.forget(conversation);
  forgotten_.clear();
  batcher_.forget_cleared_prefixes();
  for (Job* job : jobs_) {
    job->results.publish();
    job->is_running = !job->has_ended;
    if (job->has_ended && job->conversation) job->conversation->is_in_use = false;
  }
  std::erase_if(jobs_, [](const Job* job) { return job->has_ended; });
  metrics_ = batcher_.metrics();
}

}  // namespace impasto

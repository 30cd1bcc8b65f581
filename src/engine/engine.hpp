#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "engine/batcher.hpp"
#include "engine/prefix/identity.hpp"

namespace impasto {

/// A model and its jobs, for any number of threads. It runs no pass on a thread of its own: one of those that wait for
/// an event takes a turn at running passes for everyone, and the others sleep until they have an event or it is their
/// turn.
///
/// The lock is never held during a pass. It guards what goes into a turn (new jobs) and what comes out (events).
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  using Clock = std::chrono::steady_clock;

  /// The prefix cache is for the requests that bring none. Without one, it has one that keeps nothing.
  explicit Engine(std::unique_ptr<LoadedModel> model, std::shared_ptr<PrefixCache> prefix_cache = {});
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  /// Waits for the pages that are on their way to the disk.
  ~Engine();

  /// Its backend, weights and network are for the thread whose turn it is.
  const LoadedModel& model() const { return *model_; }
  ConstraintCache& constraints() { return constraints_; }
  const CacheIdentity& cache_identity() const { return cache_identity_; }
  const std::shared_ptr<PrefixCache>& prefix_cache() const { return prefix_cache_; }

  /// Queues all the orders or none. Several are forks: they should have the same prompts, which are then read once.
  /// The conversation goes with the first.
  std::vector<Generation> start(std::vector<Order> orders, std::shared_ptr<KeptCache> conversation = {},
                                const NoticeCallback& notice = {});

  /// Waits for an event, and returns at most `most`. With none left, it throws the job's failure, once.
  std::vector<GenerationResult> take_events(Job& job, size_t most, std::optional<Clock::time_point> deadline = {});
  /// Cancels and destroys a job.
  void release(std::unique_ptr<Job> job);
  void forget(const KeptCache& conversation);
  void forget_cleared_prefixes();
  void await_disk();

  void limit_running(int count);
  ModelMetrics metrics();
  bool offload();

  // For a caller that has the engine to itself. A job must be removed before it is destroyed.
  void add(Job& job);
  void remove(Job& job);
  void advance(std::vector<double>* op_seconds = nullptr);
  const Scheduler& scheduler() const { return batcher_.scheduler(); }

 private:
  using Lock = std::unique_lock<std::mutex>;
  class Turn;

  void measure_if_idle();
  std::unique_ptr<Job> make_job(Order order, std::shared_ptr<KeptCache> conversation);
  int longest_reply(const Job& job);
  void require_room(Job& job) const;
  void enqueue(Job& job);

  void await(Lock& lock, Job& job, std::optional<Clock::time_point> deadline);
  void run_passes(Lock& lock, const Job& job, std::optional<Clock::time_point> deadline);
  void sleep(Lock& lock, Job& job, std::optional<Clock::time_point> deadline);
  void wake_sleepers();
  void feed_disk();
  void refuse_runner() const;
  void hand_in();
  void publish();

  std::unique_ptr<LoadedModel> model_;
  ConstraintCache constraints_;
  CacheIdentity cache_identity_;
  std::shared_ptr<PrefixCache> prefix_cache_;
  Batcher batcher_;  // for the thread whose turn it is, or under the lock while it is nobody's

  std::mutex mutex_;
  std::optional<std::thread::id> runner_;
  std::condition_variable turn_ended_;
  std::vector<Job*> jobs_;
  std::vector<Job*> arrivals_;  // those of them that the batcher has yet to get
  std::vector<Job*> sleepers_;
  std::vector<const KeptCache*> forgotten_;
  std::vector<std::unique_ptr<Job>> orphans_;  // released by a function that the runner called
  int most_running_ = 0;
  uint64_t families_ = 0;
  ModelMetrics metrics_;
};

}  // namespace impasto

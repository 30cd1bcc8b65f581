#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/constraint_cache.hpp"
#include "engine/loading.hpp"
#include "engine/order.hpp"
#include "engine/result_stream.hpp"
#include "engine/scheduler.hpp"

namespace impasto {

/// What a Conversation holds between replies.
struct KeptCache {
  KeptCache() = default;
  KeptCache(const KeptCache&) = delete;
  KeptCache& operator=(const KeptCache&) = delete;
  ~KeptCache();

  std::shared_ptr<Engine> engine;
  std::unique_ptr<SequenceCache> cache;  ///< Null while a reply has it.
};

/// One request, from its start until its caller lets go of it.
struct Job {
  Job(Engine& engine, Order checked);
  void plan_step();

  ConstraintCache::Lease constraint;
  Order order;
  ResultStream results;
  std::unique_ptr<Decoder> decoder;
  Lane lane;
  std::shared_ptr<KeptCache> conversation;
  ProgressCallback progress;
  bool has_read_prompt = false;
  bool shows_progress = false;
  bool is_running = false;
  std::atomic<bool> is_cancelled = false;
};

/// A model and its jobs. It has no thread of its own: whoever waits for an event runs the next pass for everyone.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  explicit Engine(std::unique_ptr<LoadedModel> model);

  const LoadedModel& model() const { return *model_; }
  const Scheduler& scheduler() const { return scheduler_; }
  ConstraintCache& constraints() { return constraints_; }

  /// The job must be removed before it is destroyed.
  void add(Job& job);
  void remove(Job& job);
  std::optional<GenerationResult> next_event(Job& job);

  /// One pass for all running jobs, for a caller that has the engine to itself.
  void advance(std::vector<double>* op_seconds = nullptr);

  void free_cache(std::unique_ptr<SequenceCache> cache);

 private:
  void absorb_steps(Job& job);
  static void report_progress(Job& job);
  void stop(Job& job);

  std::unique_ptr<LoadedModel> model_;
  Scheduler scheduler_;
  ConstraintCache constraints_;
  std::mutex mutex_;
  std::vector<Job*> running_;
  std::vector<Lane*> lanes_;
};

}  // namespace impasto

#pragma once

#include <deque>
#include <list>
#include <memory>
#include <vector>

#include "engine/job.hpp"
#include "engine/prefix/keeper.hpp"
#include "engine/speculation/speculator.hpp"

namespace impasto {

/// Continuous batching: which jobs run, and which wait for room. One thread at a time may use it.
class Batcher {
 public:
  /// The model must outlive it. DiskWriter says what the function is for.
  Batcher(LoadedModel& model, std::function<void()> ask_for_pages);

  /// It lets go of a job as it sets has_ended.
  void enqueue(Job& job) { waiting_.push_back(&job); }
  /// Admits the jobs that have room, in order, and runs one pass.
  void advance(std::vector<double>* op_seconds);
  /// Ends the jobs that are over or cancelled.
  void tidy();
  void forget(const KeptCache* conversation);
  void forget_cleared_prefixes();
  /// Copies at most this many of the pages that are to go to the disk.
  void feed_disk(int pages);

  void limit_running(int count) { most_running_ = count; }
  /// Sets the budget's limit from the memory that is free now.
  void measure_memory();
  /// There must be no job.
  void offload();

  const PageBudget& budget() const { return budget_; }
  const Scheduler& scheduler() const { return *scheduler_; }
  DiskWriter& disk_writer() { return prefixes_.writer(); }
  ModelMetrics metrics();

 private:
  struct IdleCache {
    const KeptCache* conversation;
    Digest scope;
    std::unique_ptr<SequenceCache> cache;
    PageCounts pages;
  };

  void admit_waiting();
  void restore();
  bool make_room(const Job& job);
  bool give_way(const Job& job, const PageCounts& more);
  bool shed_spare_pages();
  void relieve(PagePool& pool);
  void admit(Job& job);
  std::unique_ptr<SequenceCache> take_idle(const KeptCache* conversation);
  void share_prompts();
  void search_prefixes();
  void choose_jobs();
  void absorb(Job& job);
  void stop(Job& job);

  LoadedModel* model_;
  std::unique_ptr<Scheduler> scheduler_;  // null while the model is offloaded
  Speculator speculator_{*model_};
  PageBudget budget_;
  PrefixKeeper prefixes_;
  int most_running_ = 0;
  std::deque<Job*> waiting_;
  std::vector<Job*> running_;
  std::list<IdleCache> idle_;  // the longest idle first
  std::vector<Job*> chosen_;
  std::vector<Lane*> lanes_;
  ModelMetrics totals_;
};

}  // namespace impasto

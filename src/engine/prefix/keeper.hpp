#pragma once

#include <functional>
#include <span>

#include "engine/job.hpp"
#include "engine/prefix/disk_writer.hpp"
#include "engine/prefix/shelves.hpp"

namespace impasto {

/// Automatic prefix caching: starts each job from the longest prefix that is at hand, and keeps what jobs compute.
/// For the thread that runs the model, between passes.
class PrefixKeeper {
 public:
  /// The model and the budget must outlive it. DiskWriter says what the function is for.
  PrefixKeeper(LoadedModel& model, const PageBudget& budget, std::function<void()> ask_for_pages);

  /// Takes the search of one of the running jobs a step further. It ends with the job's cache at the prefix found.
  void search(Job& job, std::span<Job* const> running);
  /// Keeps what a job has computed, if it has come to a checkpoint.
  void note_progress(Job& job);
  /// For a job that is about to give up its cache.
  void retire(Job& job, std::span<Job* const> running);

  /// Lets go of one page. Returns whether there was one.
  bool evict() { return shelves_.evict() || writer_.drop(); }
  /// Lets go of all.
  void clear();

  PrefixShelves& shelves() { return shelves_; }
  DiskWriter& writer() { return writer_; }
  uint64_t disk_tokens() const { return disk_tokens_; }

 private:
  void gather_offers(Job& job, std::span<Job* const> running);
  bool follow(Job& job, std::span<Job* const> running);
  void resume(Job& job);
  void keep(Job& job, int length);
  void save(Job& job, int length);
  size_t usual_limit() const;

  LoadedModel* model_;
  const PageBudget* budget_;
  PrefixShelves shelves_;
  DiskWriter writer_;
  uint64_t disk_tokens_ = 0;
  size_t largest_bytes_ = 0;  // of any sequence so far
};

}  // namespace impasto

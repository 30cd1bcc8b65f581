#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>

#include "cache/page_budget.hpp"
#include "engine/constraint_cache.hpp"
#include "engine/order.hpp"
#include "engine/prefix/search.hpp"
#include "engine/result_stream.hpp"
#include "engine/scheduler.hpp"
#include "engine/speculation/drafting.hpp"

namespace impasto {

class Engine;

/// Stands for a Conversation, whose cache the engine keeps between replies.
struct KeptCache {
  KeptCache() = default;
  KeptCache(const KeptCache&) = delete;
  KeptCache& operator=(const KeptCache&) = delete;
  ~KeptCache();

  std::shared_ptr<Engine> engine;
  std::atomic<bool> is_in_use = false;
};

/// One request, from its start until its caller lets go of it.
struct Job {
  /// Refuses what the decoder or the constraint cannot do. It takes no lock but the constraint cache's.
  Job(Engine& engine, Order checked);

  /// The most pages that it would hold at once with a reply of this length.
  PageCounts pages_for(int reply_tokens) const;
  /// Whether its windows keep the end of the prompt, for a next turn whose template drops this one's reasoning.
  bool bookmarks_prompt() const { return conversation && !order.task.options.max_kv_size; }
  /// Hands the decoder the answers to a step that is done, and plans the next one. What goes wrong is the lane's
  /// failure.
  void absorb(Scheduler& scheduler) noexcept;
  /// Plans the next step anew. It must not have begun.
  void plan_step();
  /// Ends the reply if it has been cancelled.
  void heed_cancellation() noexcept;
  bool is_over() const { return lane.failure || results.reply().finished(); }

  // Once the job has been added, these belong to the thread that runs the model.
  ConstraintCache::Lease constraint;
  Order order;
  ResultStream results;
  std::unique_ptr<Drafting> drafting;  ///< Null for a reply that is decoded plainly.
  std::unique_ptr<Decoder> decoder;
  Lane lane;
  std::shared_ptr<KeptCache> conversation;
  std::vector<Track> tracks;
  Digest scope{};  ///< Jobs may take over each other's pages only if it is the same.
  PrefixSearch prefix;
  PageCounts pages;
  uint64_t family = 0;         ///< The same for the forks of one request, and otherwise 0.
  bool awaits_prompt = false;  ///< A fork, until it takes over a sibling's cache or sets out to read the prompt itself.
  bool has_read_prompt = false;
  bool shows_progress = false;
  bool is_behind = false;  ///< Its reader has many events to catch up with.
  bool has_ended = false;

  // These are under the engine's lock.
  bool is_running = false;  ///< From when it is added until its last event has been published.
  std::condition_variable wake;

  std::atomic<bool> is_cancelled = false;
  std::atomic<bool> is_dropped = false;  ///< Its caller has let go, so none of the caller's functions may be called.

 private:
  void absorb_steps(Scheduler& scheduler);
  void report_progress();
};

}  // namespace impasto

#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "impasto/load.hpp"

namespace impasto {

class Model;
class PrefixLedger;

/// The counters have mlx-vlm's names, where it has them. A page is 64 positions of the layers of one shape.
struct PrefixCacheStatistics {
  uint64_t lookups_hit = 0;  ///< Requests that found a part of their prompt.
  uint64_t lookups_miss = 0;
  uint64_t matched_tokens = 0;  ///< Of their prompts: those that were found,
  uint64_t served_tokens = 0;   ///< and those that had to be computed.
  uint64_t stores = 0;          ///< Pages that came into memory.
  uint64_t evictions = 0;       ///< Pages that left it for want of room.
  uint64_t disk_hits = 0;       ///< Requests that read from the disk.
  uint64_t disk_tokens = 0;     ///< Those among matched_tokens that only the disk had.
  uint64_t disk_writes = 0;     ///< Pages.
  uint64_t disk_errors = 0;     ///< Pages that could not be written, or were found damaged.

  uint64_t pool_used = 0;  ///< The pages in memory now,
  uint64_t bytes = 0;      ///< and their size.

  /// The share of prompt tokens that were found.
  double token_hit_rate() const;
  /// One line of JSON, with token_hit_rate.
  std::string to_json() const;
};

/// Keeps the keys and values of earlier requests, for later ones that start alike; see docs/caching.md. Each model
/// has one, and a Request may bring another. Several models may use one: they never share a hit, and each has
/// PrefixCacheOptions::memory_bytes to itself. Threads may share it.
class PrefixCache {
 public:
  /// Refuses a directory that cannot be made or written to.
  explicit PrefixCache(const PrefixCacheOptions& options = {});
  PrefixCache(const PrefixCache&) = delete;
  PrefixCache& operator=(const PrefixCache&) = delete;
  /// Frees its pages. Those that are on their way to the disk still get there.
  ~PrefixCache();

  /// The one that LoadOptions::prefix_cache described. It keeps nothing if that was not enabled.
  static std::shared_ptr<PrefixCache> of(const Model& model);

  const PrefixCacheOptions& options() const;
  PrefixCacheStatistics statistics() const;
  /// Sets the counters to 0, but for pool_used and bytes.
  void reset_statistics();
  /// Forgets all that is in memory, at the latest as the pass in progress ends. The disk keeps its files.
  void clear();
  /// Waits until the disk has the pages of the replies that have ended. Destroying a model does too.
  void flush();

  /// For the pipelines of this library.
  const std::shared_ptr<PrefixLedger>& ledger() const { return ledger_; }

 private:
  std::shared_ptr<PrefixLedger> ledger_;
};

}  // namespace impasto

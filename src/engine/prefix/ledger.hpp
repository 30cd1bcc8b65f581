#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "cache/page_files.hpp"
#include "impasto/prefix_cache.hpp"

namespace impasto {

class Engine;

/// What the engines that serve a PrefixCache have in common. The pages in memory are with each of them, as only the
/// thread that runs a model may touch its pools. Any thread may use this.
class PrefixLedger {
 public:
  using Counter = uint64_t PrefixCacheStatistics::*;

  explicit PrefixLedger(const PrefixCacheOptions& options);

  const PrefixCacheOptions& options() const { return options_; }
  /// Null without a disk tier.
  PageFiles* files() { return files_ ? &*files_ : nullptr; }

  void count(Counter counter, int64_t change = 1);
  PrefixCacheStatistics statistics();
  void reset_statistics();

  void enrol(const std::shared_ptr<Engine>& engine);
  std::vector<std::shared_ptr<Engine>> engines();

  /// An engine lets go of the pages that it kept in an earlier era.
  uint64_t era() const { return era_; }
  void end_era() { ++era_; }

 private:
  PrefixCacheOptions options_;
  std::optional<PageFiles> files_;
  std::atomic<uint64_t> era_ = 0;

  std::mutex mutex_;
  PrefixCacheStatistics statistics_;
  std::vector<std::weak_ptr<Engine>> engines_;
};

}  // namespace impasto

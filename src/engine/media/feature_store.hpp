#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "impasto/vision_cache.hpp"

namespace impasto {

/// What the towers made of one medium, run by run.
using Features = std::vector<std::vector<float>>;

/// What stands behind a VisionCache, for any thread.
class FeatureStore {
 public:
  FeatureStore(int most_entries, uint64_t most_bytes) : most_entries_(most_entries), most_bytes_(most_bytes) {}

  /// Null if it is not there. Counts as a hit or a miss.
  std::shared_ptr<Features> find(const std::string& key);
  /// A second try, after `find` has missed: another request may have made them since. Then it was a hit after all.
  std::shared_ptr<Features> find_again(const std::string& key);
  /// Nobody may change the features from now on.
  void add(const std::string& key, std::shared_ptr<Features> features);
  void clear();
  VisionCache::Statistics statistics();

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<Features> features;
    uint64_t bytes;
  };

  std::shared_ptr<Features> use(const std::string& key);

  size_t most_entries_;
  uint64_t most_bytes_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // the latest first
  std::unordered_map<std::string, std::list<Entry>::iterator> by_key_;
  VisionCache::Statistics statistics_;
};

}  // namespace impasto

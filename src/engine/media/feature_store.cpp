#include "engine/media/feature_store.hpp"

#include <utility>

#include "core/error.hpp"

namespace impasto {

std::shared_ptr<Features> FeatureStore::use(const std::string& key) {
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  ++statistics_.hits;
  return entries_.front().features;
}

std::shared_ptr<Features> FeatureStore::find(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Features> features = use(key);
  if (!features) ++statistics_.misses;
  return features;
}

std::shared_ptr<Features> FeatureStore::find_again(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Features> features = use(key);
  if (features) --statistics_.misses;
  return features;
}

void FeatureStore::add(const std::string& key, std::shared_ptr<Features> features) {
  uint64_t bytes = 0;
  for (const std::vector<float>& run : *features) bytes += run.size() * sizeof(float);
  const std::scoped_lock lock(mutex_);
  if (bytes > most_bytes_ || by_key_.contains(key)) return;
  entries_.push_front({key, std::move(features), bytes});
  by_key_[key] = entries_.begin();
  statistics_.bytes += bytes;
  while (entries_.size() > most_entries_ || statistics_.bytes > most_bytes_) {
    statistics_.bytes -= entries_.back().bytes;
    by_key_.erase(entries_.back().key);
    entries_.pop_back();
  }
}

void FeatureStore::clear() {
  const std::scoped_lock lock(mutex_);
  by_key_.clear();
  entries_.clear();
  statistics_.bytes = 0;
}

VisionCache::Statistics FeatureStore::statistics() {
  const std::scoped_lock lock(mutex_);
  statistics_.entries = static_cast<int>(entries_.size());
  return statistics_;
}

VisionCache::VisionCache(int most_entries, uint64_t most_bytes) {
  if (most_entries < 0) {
    fail(ErrorKind::invalid_argument, "the size of a vision cache must be non-negative, not {}", most_entries);
  }
  store_ = std::make_shared<FeatureStore>(most_entries, most_bytes);
}

VisionCache::Statistics VisionCache::statistics() const { return store_->statistics(); }

void VisionCache::clear() const { store_->clear(); }

}  // namespace impasto

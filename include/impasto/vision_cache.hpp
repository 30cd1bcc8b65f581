#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace impasto {

class FeatureStore;

/// Keeps what towers made of the latest pictures, videos and sounds, in the host's memory, so that asking about one
/// again skips decoding and the tower. An entry serves only the same content with the same options, the same loaded
/// model and the same apc_tenant. Every model has a cache of the default size. Threads and models may share one.
class VisionCache {
 public:
  static constexpr int kDefaultEntries = 20;
  static constexpr uint64_t kDefaultBytes = 512'000'000;

  struct Statistics {
    int entries = 0;
    uint64_t bytes = 0;
    uint64_t hits = 0;
    uint64_t misses = 0;
  };

  /// The least recently used go first. With no entries or no bytes, it keeps nothing.
  explicit VisionCache(int most_entries = kDefaultEntries, uint64_t most_bytes = kDefaultBytes);

  Statistics statistics() const;
  void clear() const;

  /// For the pipelines of this library.
  FeatureStore& store() const { return *store_; }

 private:
  std::shared_ptr<FeatureStore> store_;
};

}  // namespace impasto

#include "grammar/automaton/interner.hpp"

#include <algorithm>
#include <utility>

namespace impasto::grammar {
namespace {

uint32_t hash_of(std::span<const int32_t> key) {
  uint64_t hash = key.size();
  for (const int32_t value : key) {
    hash = (hash ^ static_cast<uint32_t>(value)) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 32;
  }
  return static_cast<uint32_t>(hash);
}

}  // namespace

int32_t Interner::intern(std::span<const int32_t> key) {
  if (2 * size() >= buckets_.size()) grow();
  const uint32_t hash = hash_of(key);
  const size_t last = buckets_.size() - 1;
  size_t i = hash & last;
  for (; buckets_[i].id >= 0; i = (i + 1) & last) {
    if (buckets_[i].hash == hash && std::ranges::equal((*this)[buckets_[i].id], key)) return buckets_[i].id;
  }
  buckets_[i] = {hash, static_cast<int32_t>(size())};
  values_.insert(values_.end(), key.begin(), key.end());
  offsets_.push_back(static_cast<uint32_t>(values_.size()));
  return buckets_[i].id;
}

size_t Interner::bytes_held() const {
  return (values_.capacity() + offsets_.capacity()) * sizeof(int32_t) + buckets_.size() * sizeof(Bucket);
}

void Interner::grow() {
  std::vector<Bucket> larger(2 * buckets_.size());
  const size_t last = larger.size() - 1;
  for (const Bucket& bucket : buckets_) {
    if (bucket.id < 0) continue;
    size_t i = bucket.hash & last;
    while (larger[i].id >= 0) i = (i + 1) & last;
    larger[i] = bucket;
  }
  buckets_ = std::move(larger);
}

}  // namespace impasto::grammar

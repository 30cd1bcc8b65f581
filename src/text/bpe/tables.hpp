#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Containers for a few hundred thousand small entries, with no allocation per entry.

namespace impasto::bpe {

/// Strings stored end to end.
class StringList {
 public:
  void push_back(std::string_view text) {
    bytes_ += text;
    starts_.push_back(static_cast<uint32_t>(bytes_.size()));
  }

  int size() const { return static_cast<int>(starts_.size()) - 1; }
  std::string_view operator[](int index) const { return joined(index, 1); }

  /// `count` neighbours as one string.
  std::string_view joined(int first, int count) const {
    return {bytes_.data() + starts_[first], starts_[first + count] - starts_[first]};
  }

 private:
  std::string bytes_;
  std::vector<uint32_t> starts_{0};
};

/// A hash table of positions in a list that the caller keeps. `is_key(position)` says whether that entry is the one
/// sought.
class HashIndex {
 public:
  static constexpr int kAbsent = -1;
  static constexpr int kMostEntries = 4'000'000;

  explicit HashIndex(size_t most_entries = 0) : slots_(std::bit_ceil(most_entries + most_entries / 2 + 1)) {}

  template <typename IsKey>
  int find(uint64_t hash, const IsKey& is_key) const {
    return position_in(slots_[probe(hash, is_key)]);
  }

  /// Returns the position that the key had before, or kAbsent.
  template <typename IsKey>
  int assign(uint64_t hash, const IsKey& is_key, int position) {
    uint32_t& slot = slots_[probe(hash, is_key)];
    const int previous = position_in(slot);
    slot = tag_of(hash) | static_cast<uint32_t>(position + 1);
    return previous;
  }

 private:
  // A slot holds the position plus one, under ten bits of the hash that spare most visits to the caller's list.
  static constexpr uint32_t kPositionBits = (1U << 22) - 1;
  static_assert(kMostEntries <= kPositionBits);

  static uint32_t tag_of(uint64_t hash) { return static_cast<uint32_t>(hash >> 32) & ~kPositionBits; }
  static int position_in(uint32_t slot) { return static_cast<int>(slot & kPositionBits) - 1; }

  template <typename IsKey>
  size_t probe(uint64_t hash, const IsKey& is_key) const {
    const size_t mask = slots_.size() - 1;
    for (size_t at = hash & mask;; at = (at + 1) & mask) {
      const uint32_t slot = slots_[at];
      if (slot == 0 || ((slot & ~kPositionBits) == tag_of(hash) && is_key(position_in(slot)))) return at;
    }
  }

  std::vector<uint32_t> slots_;
};

}  // namespace impasto::bpe

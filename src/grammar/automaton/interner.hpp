#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace impasto::grammar {

/// Sorts and drops repeats, so that equal sets are equal lists.
template <typename Item>
void make_set(std::vector<Item>& items) {
  std::ranges::sort(items);
  // NOLINTNEXTLINE(modernize-use-ranges): Clang 14 cannot compile libstdc++'s subrange.
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

/// Numbers each distinct list of integers, from 0 up.
class Interner {
 public:
  /// A new list gets the number size(). `key` must not point into this interner.
  int32_t intern(std::span<const int32_t> key);

  /// Valid until the next call to intern().
  std::span<const int32_t> operator[](int32_t id) const {
    return std::span(values_).subspan(offsets_[id], offsets_[id + 1] - offsets_[id]);
  }

  std::vector<int32_t> copy(int32_t id) const { return {(*this)[id].begin(), (*this)[id].end()}; }
  size_t size() const { return offsets_.size() - 1; }
  size_t bytes_held() const;

 private:
  struct Bucket {
    uint32_t hash = 0;
    int32_t id = -1;
  };

  void grow();

  std::vector<int32_t> values_;
  std::vector<uint32_t> offsets_ = {0};
  std::vector<Bucket> buckets_ = std::vector<Bucket>(64);
};

}  // namespace impasto::grammar

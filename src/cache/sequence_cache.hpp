#pragma once

#include <deque>
#include <limits>
#include <span>
#include <vector>

#include "backend/kv_layout.hpp"
#include "cache/page_pool.hpp"
#include "cache/pattern.hpp"

namespace impasto {

/// The keys and values of one sequence, in pages of each cache group, and the tokens that they came from.
class SequenceCache {
 public:
  /// The pools must outlive it.
  explicit SequenceCache(std::deque<PagePool>& pools);

  int length() const { return static_cast<int>(entries_.size()); }
  /// For each cache group.
  std::vector<size_t> pages_held() const;

  /// Becomes a copy of another sequence of the same pools. The two share each page until one of them writes to it.
  /// Not while a pass that was laid out has yet to run.
  void share(const SequenceCache& other);

  /// How many of `tokens`, placed from `start` with this pattern, are already here with the same keys and values, up
  /// to `most`. The cache can be truncated to just after them.
  int reusable(int start, std::span<const Token> tokens, const Pattern& pattern, int most) const;

  /// Forgets the positions from `length` on. A window keeps only kRollback positions more than it needs, so going
  /// further back than that is possible only to 0.
  void truncate(int length);

  /// Takes the pages to store the positions from length() up to `end`. What a pass stores there is scratch until it
  /// is kept.
  void reserve(int end);

  /// Adds the rows of the positions [start, end), which begin at `first_row` of the batch, to each group's layout.
  void lay_out(int start, int end, const Pattern& pattern, int first_row, std::span<KvLayout> layouts) const;

  /// Keeps the keys and values that a pass stores for the next tokens.
  void keep(std::span<const Token> tokens, const Pattern& pattern);

  /// Returns the pages that have left their window. Not while a pass that was laid out has yet to run.
  void release_old_pages();

  /// Makes the windows keep what it takes to go back to kRollback positions before `position`, however far they move
  /// on.
  void bookmark(int position) { bookmark_ = position; }

  static constexpr int kRollback = 128;

 private:
  struct Pages {
    PagePool* pool;
    int released = 0;  // pages before the first one held
    std::deque<PagePool::Page> held;
  };

  bool can_truncate(int length) const;

  std::vector<Entry> entries_;
  std::deque<Pages> groups_;
  int bookmark_ = std::numeric_limits<int>::max();
};

}  // namespace impasto

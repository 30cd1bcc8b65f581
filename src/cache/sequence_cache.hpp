#pragma once

#include <deque>
#include <span>
#include <vector>

#include "backend/kv_layout.hpp"
#include "cache/offers.hpp"
#include "cache/page_budget.hpp"

namespace impasto {

/// The keys and values of one sequence, in the pages of each track, and the entries that they came from.
class SequenceCache {
 public:
  /// With one track for each pool. The pools must outlive it.
  explicit SequenceCache(std::deque<PagePool>& pools);
  /// There must be a pool for each track.
  SequenceCache(std::span<const Track> tracks, std::deque<PagePool>& pools);

  int length() const { return static_cast<int>(entries_.size()); }
  std::span<const Entry> entries() const { return entries_; }
  std::span<const Track> tracks() const { return tracks_; }
  /// Null if it is not held.
  PagePool::Page page(size_t track, int index) const;
  PagePool& pool(size_t track) const { return *rows_[track].pool; }
  PageCounts pages_held() const;

  /// Becomes a copy of another sequence with the same tracks. The two share each page until one of them writes to it.
  /// Not while a pass that was laid out has yet to run; nor may resume be called then.
  void share(const SequenceCache& other);
  /// Offers its pages to a prompt with the same tracks.
  void offer(Offers& offers) const;
  /// Becomes the first `length` positions of that prompt, as Offers::longest found them, with their pages in memory.
  void resume(const Offers& offers, int length);

  /// How many of `tokens`, placed from `start` with this pattern, are already here with the same keys and values, up
  /// to `most`. The cache can be truncated to just after them.
  int reusable(int start, std::span<const Token> tokens, const Pattern& pattern, int most) const;

  /// Forgets the positions from `length` on. A track keeps only what it takes to go back kRollback positions, so going
  /// further than that is sure to be possible only to 0.
  void truncate(int length);

  /// Takes the pages to store the positions from length() up to `end`. What a pass stores there is scratch until it
  /// is kept.
  void reserve(int end);

  /// Adds the rows of the positions [start, end), which begin at `first_row` of the batch, to the layouts of a program.
  /// See layouts.hpp.
  void lay_out(int start, int end, const Pattern& pattern, int first_row, std::vector<KvLayout>& layouts) const;

  /// Keeps the keys and values that a pass stores for the next tokens.
  void keep(std::span<const Token> tokens, const Pattern& pattern);

  /// Returns the pages that no row will see again. Not while a pass that was laid out has yet to run.
  void release_old_pages();

  /// Makes the tracks keep what it takes to go back to kRollback positions before `position`, however far they move
  /// on.
  void bookmark(int position) { bookmark_ = position; }

 private:
  struct Row {
    PagePool* pool;
    std::vector<PagePool::Page> pages;
    int released = 0;  // those before it are null, but for the sinks'
  };

  bool can_truncate(int length) const;

  std::vector<Entry> entries_;
  std::vector<Track> tracks_;
  std::vector<Row> rows_;  // one for each track
  int bookmark_ = Track::kEndless;
};

}  // namespace impasto

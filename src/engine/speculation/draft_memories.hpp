#pragma once

#include <deque>
#include <list>
#include <span>

#include "engine/speculation/draft_memory.hpp"

namespace impasto {

/// The memories of one drafter, within one limit. Those of the last few replies stay, so that a request which the
/// model resumes from a cache finds the drafter's side of it too.
class DraftMemories {
 public:
  DraftMemories(Backend& backend, std::span<const CacheGroup> groups);

  DraftMemory& open(DraftScope scope, int most_entries);
  void close(DraftMemory& memory);

  /// Of all memories together.
  void set_capacity(int entries);
  /// What an open memory may hold: an even share of the capacity.
  int limit_of(const DraftMemory& memory) const;
  /// Holds each to its limit, and drops closed ones to leave room for so many more entries.
  void make_room(int entries);

  /// Fills an empty memory with as much as any other has of its text before `end`. See DraftMemory::count_shared.
  void recall(DraftMemory& memory, int end, int lookahead) const;

  /// Forgets all, and frees the pages: after a pass that failed or overflowed they may hold anything.
  void wipe();
  size_t bytes() const;

 private:
  std::deque<PagePool> pools_;
  std::list<DraftMemory> open_;
  std::list<DraftMemory> closed_;  // the oldest first
  int capacity_ = 0;
};

}  // namespace impasto

#include "cache/sequence_cache.hpp"

#include <algorithm>

#include "cache/layouts.hpp"
#include "core/error.hpp"

namespace impasto {
namespace {

std::vector<Track> tracks_of(const std::deque<PagePool>& pools) {
  std::vector<Track> tracks;
  tracks.reserve(pools.size());
  for (const PagePool& pool : pools) {
    tracks.push_back({.kind = pool.kind(), .group = static_cast<int>(tracks.size()), .window = pool.group().window});
  }
  return tracks;
}

/// The positions [start, end) of a sequence, which stand in a batch from `first_row` on.
struct Stretch {
  int start;
  int end;
  const Pattern* pattern;
  int first_row;

  /// Where its blocks begin to start at `position` or later.
  int blocks_from(int position) const {
    if (position <= start || position >= end) return std::clamp(position, start, end);
    return std::min(pattern->cut_after(position), end);
  }
};

void lay_out_track(const Track& track, std::span<const PagePool::Page> pages, const Stretch& stretch,
                   KvLayout& layout) {
  const int start = stretch.start;
  const int end = stretch.blocks_from(track.until);
  const int first_page = track.first_page(start);
  const int first_sink = static_cast<int>(layout.pages.size()) * kPageSlots;
  if (track.sinks > 0 && first_page > 0) layout.pages.push_back(pages.front().get());
  const int slot_of_zero = (static_cast<int>(layout.pages.size()) - first_page) * kPageSlots;
  for (int page = first_page; page < pages_for(end); ++page) layout.pages.push_back(pages[page].get());

  pad_layout(layout, stretch.first_row);
  for (int position = start; position < end; ++position) {
    const int first_seen = track.window == 0 ? 0 : stretch.pattern->first_seen(position, track.window, start);
    const int end_seen = std::min(stretch.pattern->end_seen(position, track.kind.group.window > 0), end);
    layout.slots.push_back(slot_of_zero + position);
    layout.visible.push_back({slot_of_zero + first_seen, slot_of_zero + end_seen});
  }
  const int first_query = stretch.blocks_from(track.from);
  if (first_query >= end) return;
  layout.segments.push_back({stretch.first_row + first_query - start, end - first_query});
  if (track.sinks > 0) layout.segments.back().sinks = {first_sink, first_sink + track.sinks};
}

}  // namespace

SequenceCache::SequenceCache(std::deque<PagePool>& pools) : SequenceCache(tracks_of(pools), pools) {}

SequenceCache::SequenceCache(std::span<const Track> tracks, std::deque<PagePool>& pools)
    : tracks_(tracks.begin(), tracks.end()) {
  rows_.reserve(tracks.size());
  for (const Track& track : tracks) rows_.push_back({&*std::ranges::find(pools, track.kind, &PagePool::kind)});
}

PagePool::Page SequenceCache::page(size_t track, int index) const {
  return index < std::ssize(rows_[track].pages) ? rows_[track].pages[index] : nullptr;
}

PageCounts SequenceCache::pages_held() const {
  PageCounts counts;
  counts.reserve(rows_.size());
  for (const Row& row : rows_) {
    counts.push_back({row.pool->kind(), row.pages.size() - std::ranges::count(row.pages, PagePool::Page())});
  }
  return counts;
}

void SequenceCache::share(const SequenceCache& other) {
  entries_ = other.entries_;
  rows_ = other.rows_;
  truncate(length());  // the other's scratch pages stay its own
}

void SequenceCache::offer(Offers& offers) const {
  const int reach = last_cut(entries_, common_length(entries_, offers.entries()));
  for (size_t track = 0; track < rows_.size(); ++track) {
    for (int index = 0; index < pages_for(reach); ++index) {
      if (const PagePool::Page held = page(track, index)) offers.add(track, index, held, reach);
    }
  }
}

void SequenceCache::resume(const Offers& offers, int length) {
  entries_.assign(offers.entries().begin(), offers.entries().begin() + length);
  for (size_t track = 0; track < rows_.size(); ++track) {
    Row& row = rows_[track];
    row.pages.assign(pages_for(length), nullptr);
    row.released = 0;
    for (int index = 0; index < pages_for(length); ++index) {
      if (tracks_[track].needs(index, length, length)) row.pages[index] = offers.at(track, index).page;
    }
  }
}

int SequenceCache::reusable(int start, std::span<const Token> tokens, const Pattern& pattern, int most) const {
  const int end = start + static_cast<int>(tokens.size());
  int reused = 0;
  for (int position = start; position < std::min({end, start + most, length()}); ++position) {
    const Entry& entry = entries_[position];
    if (entry != pattern.entry(position, tokens[position - start], end)) break;
    if (entry.sees_until == position + 1) reused = position + 1 - start;
  }
  return can_truncate(start + reused) ? reused : 0;
}

bool SequenceCache::can_truncate(int length) const {
  for (size_t index = 0; index < tracks_.size() && length < this->length(); ++index) {
    const Track& track = tracks_[index];
    const auto lacks = [&](int at) { return track.needs(at, length, length) && !page(index, at); };
    if (track.is_lasting()) continue;
    if (lacks(0)) return false;
    for (int at = track.first_page(length); at < pages_for(length); ++at) {
      if (lacks(at)) return false;
    }
  }
  return true;
}

void SequenceCache::truncate(int length) {
  if (length > this->length() || !can_truncate(length)) {
    fail(ErrorKind::internal, "a cache of {} tokens cannot continue from position {}", this->length(), length);
  }
  entries_.resize(length);
  for (Row& row : rows_) {
    row.pages.resize(std::min<size_t>(row.pages.size(), pages_for(length)));
    row.released = std::min(row.released, length / kPageSlots);
  }
}

void SequenceCache::reserve(int end) {
  for (size_t track = 0; track < rows_.size(); ++track) {
    if (length() >= tracks_[track].until) continue;
    Row& row = rows_[track];
    if (length() % kPageSlots != 0) row.pool->make_own(row.pages[length() / kPageSlots]);
    while (std::ssize(row.pages) < pages_for(end)) row.pages.push_back(row.pool->take());
  }
}

void SequenceCache::lay_out(int start, int end, const Pattern& pattern, int first_row,
                            std::vector<KvLayout>& layouts) const {
  const int groups = tracks_.back().group + 1;
  for (size_t index = 0; index < tracks_.size(); ++index) {
    const Track& track = tracks_[index];
    if (start >= track.until) continue;
    lay_out_track(track, rows_[index].pages, {start, end, &pattern, first_row},
                  layout_for(layouts, groups, track.group, track.kind.packing));
  }
}

void SequenceCache::keep(std::span<const Token> tokens, const Pattern& pattern) {
  const int end = length() + static_cast<int>(tokens.size());
  for (const Token token : tokens) entries_.push_back(pattern.entry(length(), token, end));
}

void SequenceCache::release_old_pages() {
  const int least = std::max(0, std::min(length(), bookmark_) - kRollback);
  for (size_t index = 0; index < tracks_.size(); ++index) {
    const Track& track = tracks_[index];
    Row& row = rows_[index];
    if (least >= track.until) row.pages.clear();
    for (; row.released < std::min<int>(track.first_page(least), std::ssize(row.pages)); ++row.released) {
      if (row.released > 0 || track.sinks == 0) row.pages[row.released].reset();
    }
  }
}

}  // namespace impasto

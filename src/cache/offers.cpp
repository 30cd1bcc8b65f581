#include "cache/offers.hpp"

#include <algorithm>

namespace impasto {

int last_cut(std::span<const Entry> entries, int most) {
  int length = std::min(most, static_cast<int>(entries.size()));
  while (length > 0 && entries[length - 1].sees_until != length) --length;
  return length;
}

int common_length(std::span<const Entry> one, std::span<const Entry> other) {
  return static_cast<int>(std::ranges::mismatch(one, other).in1 - one.begin());
}

std::span<const Entry> entries_of_page(std::span<const Entry> entries, int page) {
  const auto size = static_cast<int>(entries.size());
  const int first = page * kPageSlots;
  int end = std::min(first + kPageSlots, size);
  while (end < size && entries[end - 1].sees_until > end) end = std::min(entries[end - 1].sees_until, size);
  return entries.subspan(first, end - first);
}

Offers::Offers(std::span<const Track> tracks, std::span<const Entry> entries)
    : tracks_(tracks), entries_(entries), offers_(tracks.size() * pages()) {}

void Offers::add(size_t track, int page, const PagePool::Page& offered, int reach) {
  reach = std::min(reach, full_reach(page));
  if (reach > at(track, page).reach) at(track, page) = {offered, reach};
}

int Offers::full_reach(int page) const {
  return page * kPageSlots + static_cast<int>(entries_of_page(entries_, page).size());
}

void Offers::note_match(int length) { matched_ = std::max(matched_, last_cut(entries_, length)); }

int Offers::next_to_try(size_t track, int length) const {
  for (int page = 0; page < pages_for(length); ++page) {
    const int reach = at(track, page).reach;
    if (tracks_[track].needs(page, length, length) && reach < std::min(length, full_reach(page))) {
      return last_cut(entries_, std::max(reach, page * kPageSlots));
    }
  }
  return length;
}

int Offers::longest(int most) const {
  int length = last_cut(entries_, most);
  for (size_t track = 0; track < tracks_.size();) {
    const int shorter = next_to_try(track, length);
    track = shorter == length ? track + 1 : 0;
    length = shorter;
  }
  return length;
}

void Offers::narrow(int length) {
  for (size_t track = 0; track < tracks_.size(); ++track) {
    for (int page = 0; page < pages(); ++page) {
      if (!tracks_[track].needs(page, length, length)) at(track, page) = {};
    }
  }
}

}  // namespace impasto

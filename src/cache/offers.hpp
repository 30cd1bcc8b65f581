#pragma once

#include <span>
#include <vector>

#include "cache/pattern.hpp"
#include "cache/track.hpp"

namespace impasto {

/// The greatest length, of at most `most`, after which no entry sees on.
int last_cut(std::span<const Entry> entries, int most);

int common_length(std::span<const Entry> one, std::span<const Entry> other);

/// The entries that, with those before them, fix what a page holds: its own, and any after it that they see.
std::span<const Entry> entries_of_page(std::span<const Entry> entries, int page);

/// The pages that could spare a prompt some work, gathered from wherever they are kept.
class Offers {
 public:
  struct Offer {
    PagePool::Page page;  ///< Null if it has yet to be read from the disk.
    int reach = 0;        ///< Up to this position, it was computed from the same entries as the prompt has.
  };

  /// Both must outlive it.
  Offers(std::span<const Track> tracks, std::span<const Entry> entries);

  std::span<const Track> tracks() const { return tracks_; }
  std::span<const Entry> entries() const { return entries_; }
  int pages() const { return pages_for(static_cast<int>(entries_.size())); }

  Offer& at(size_t track, int page) { return offers_[track * pages() + page]; }
  const Offer& at(size_t track, int page) const { return offers_[track * pages() + page]; }
  /// Of two offers for one page it keeps the one that reaches further, or else the first.
  void add(size_t track, int page, const PagePool::Page& offered, int reach);
  /// The reach that leaves nothing to wish for.
  int full_reach(int page) const;

  /// Notes that some earlier sequence had this much in common with the prompt, whatever is left of its pages.
  void note_match(int length);
  int matched() const { return matched_; }

  /// The greatest length, of at most `most`, that a sequence could continue from.
  int longest(int most) const;
  /// Lets go of all that it does not take to continue from there.
  void narrow(int length);

 private:
  /// `length` itself if the track can continue from there, and otherwise a shorter one that may do.
  int next_to_try(size_t track, int length) const;

  std::span<const Track> tracks_;
  std::span<const Entry> entries_;
  std::vector<Offer> offers_;
  int matched_ = 0;
};

}  // namespace impasto

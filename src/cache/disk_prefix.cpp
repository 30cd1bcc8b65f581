#include "cache/disk_prefix.hpp"

#include <algorithm>

namespace impasto {

DiskPrefix::DiskPrefix(const PageFiles& files, const Digest& scope, std::span<const Entry> entries)
    : files_(&files), chain_(scope, entries) {}

PageName DiskPrefix::name_of(size_t track, int page, int reach) const {
  return {chain_.key(page, reach), static_cast<uint32_t>(track)};
}

void DiskPrefix::offer(Offers& offers) const {
  for (size_t track = 0; track < offers.tracks().size(); ++track) offer_track(offers, track);
}

void DiskPrefix::offer_track(Offers& offers, size_t track) const {
  const Track& rule = offers.tracks()[track];
  const auto is_there = [&](int page, int reach) {
    const PageName name = name_of(track, page, reach);
    return std::ranges::count(failed_, name) == 0 && files_->holds(name, rule.kind.bytes);
  };
  bool follows_whole_page = true;
  for (int page = 0; page < std::min(offers.pages(), pages_for(rule.until)); ++page) {
    const int full = offers.full_reach(page);
    // A sequence may have ended anywhere in a page, but its last page is never stored without the one before.
    const int least = std::max(offers.at(track, page).reach, follows_whole_page ? page * kPageSlots : full - 1);
    int reach = full;
    while (reach > least && !is_there(page, reach)) reach = last_cut(offers.entries(), reach - 1);
    if (reach > least) {
      offers.add(track, page, nullptr, reach);
      offers.note_match(reach);
    }
    follows_whole_page = offers.at(track, page).reach == full;
    if (!follows_whole_page && rule.is_lasting()) return;
  }
}

DiskPrefix::Reading DiskPrefix::read(Offers& offers, const SequenceCache& cache, Backend& backend) {
  constexpr size_t kBytesAtOnce = size_t{32} << 20;
  std::vector<std::byte> bytes;
  size_t total = 0;
  for (int page = 0; page < offers.pages(); ++page) {
    for (size_t track = 0; track < offers.tracks().size(); ++track) {
      Offers::Offer& offer = offers.at(track, page);
      if (offer.page || offer.reach == 0) continue;
      if (total >= kBytesAtOnce) return Reading::unfinished;
      bytes.resize(cache.pool(track).page_bytes());
      if (const PageName name = name_of(track, page, offer.reach); !files_->read(name, bytes)) {
        failed_.push_back(name);
        return Reading::failed;
      }
      offer.page = cache.pool(track).take();
      backend.upload(offer.page.get(), bytes.data(), bytes.size());
      total += bytes.size();
    }
  }
  return Reading::done;
}

}  // namespace impasto

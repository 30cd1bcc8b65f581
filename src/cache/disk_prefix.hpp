#pragma once

#include <cstdint>
#include <vector>

#include "cache/page_chain.hpp"
#include "cache/page_files.hpp"
#include "cache/sequence_cache.hpp"

namespace impasto {

/// Finds the pages of one prompt on the disk, and reads them.
class DiskPrefix {
 public:
  enum class Reading : uint8_t { done, unfinished, failed };

  /// The files and the entries must outlive it.
  DiskPrefix(const PageFiles& files, const Digest& scope, std::span<const Entry> entries);

  /// Adds the pages that reach further than those on offer: whole ones, and those with which a sequence ended.
  void offer(Offers& offers) const;

  /// Reads some of the pages that it has offered into the pools of the cache, few enough not to hold up a pass for
  /// long. One that fails is not offered again.
  Reading read(Offers& offers, const SequenceCache& cache, Backend& backend);
  bool has_failed() const { return !failed_.empty(); }

 private:
  PageName name_of(size_t track, int page, int reach) const;
  void offer_track(Offers& offers, size_t track) const;

  const PageFiles* files_;
  PageChain chain_;
  std::vector<PageName> failed_;
};

}  // namespace impasto

#pragma once

#include <span>
#include <vector>

#include "cache/pattern.hpp"
#include "core/digest.hpp"

namespace impasto {

/// Gives the pages of a sequence the keys under which they are on the disk. Each key covers the scope and all entries
/// that went into the page, so whatever is found under it is right.
class PageChain {
 public:
  /// The entries must outlive it.
  PageChain(const Digest& scope, std::span<const Entry> entries);

  /// Of a page as it is once the sequence has this length, which lies beyond its start and is a cut.
  Digest key(int page, int length) const;

 private:
  std::span<const Entry> entries_;
  std::vector<Digest> before_;  // for each page, the key of the one before
};

}  // namespace impasto

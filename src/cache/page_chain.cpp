#include "cache/page_chain.hpp"

#include "cache/offers.hpp"
#include "cache/page_files.hpp"

namespace impasto {

PageChain::PageChain(const Digest& scope, std::span<const Entry> entries) : entries_(entries) {
  // The version also stands for the order in which each back end fills a page.
  before_.push_back(Hasher().value(PageFiles::kVersion).digest(scope).finish());
  const auto length = static_cast<int>(entries.size());
  for (int page = 0; page + 1 < pages_for(length); ++page) before_.push_back(key(page, length));
}

Digest PageChain::key(int page, int length) const {
  static_assert(std::has_unique_object_representations_v<Entry>);
  const std::span<const Entry> entries = entries_of_page(entries_.first(length), page);
  return Hasher()
      .digest(before_[page])
      .text({reinterpret_cast<const char*>(entries.data()), entries.size_bytes()})
      .finish();
}

}  // namespace impasto

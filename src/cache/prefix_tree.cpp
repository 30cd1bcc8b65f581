#include "cache/prefix_tree.hpp"

#include <algorithm>

namespace impasto {

void PrefixTree::offer(const Digest& scope, Offers& offers) const {
  const auto root = roots_.find(scope);
  const Node* node = root == roots_.end() ? nullptr : &root->second;
  for (int page = 0; node != nullptr && page < offers.pages(); ++page) {
    const std::span<const Entry> entries = entries_of_page(offers.entries(), page);
    const Node* next = nullptr;
    for (const std::unique_ptr<Node>& child : node->children) {
      const int common = common_length(child->entries, entries);
      if (common == 0) continue;
      if (common == std::ssize(entries) && common == std::ssize(child->entries)) next = child.get();
      offers.note_match(page * kPageSlots + common);
      for (const std::optional<Place>& place : child->holdings) {
        if (place) offers.add((*place)->track, page, (*place)->page, page * kPageSlots + common);
      }
    }
    node = next;
  }
}

size_t PrefixTree::insert(const Digest& scope, const SequenceCache& cache, int length) {
  length = last_cut(cache.entries(), length);
  const std::span<const Entry> entries = cache.entries().first(length);
  const std::span<const Track> tracks = cache.tracks();
  std::vector<Node*> path = {&roots_[scope]};
  path.reserve(pages_for(length) + 1);
  for (int page = 0; page < pages_for(length); ++page) {
    path.push_back(&child_with(*path.back(), entries_of_page(entries, page), tracks.size()));
  }

  // From the end, so that a page is always younger than those that depend on it.
  size_t added = 0;
  for (int page = pages_for(length) - 1; page >= 0; --page) {
    for (size_t track = 0; track < tracks.size(); ++track) {
      PagePool::Page held = cache.page(track, page);
      if (!held || !tracks[track].needs(page, length - kRollback, length)) continue;
      added += hold(*path[page + 1], track, std::move(held), tracks[track].kind.bytes) ? 1 : 0;
    }
  }
  prune(path.back());
  return added;
}

PrefixTree::Node& PrefixTree::child_with(Node& parent, std::span<const Entry> entries, size_t tracks) {
  for (const std::unique_ptr<Node>& child : parent.children) {
    if (std::ranges::equal(child->entries, entries)) return *child;
  }
  return *parent.children.emplace_back(std::make_unique<Node>(
      Node{&parent, {entries.begin(), entries.end()}, std::vector<std::optional<Place>>(tracks)}));
}

/// Where one node's entries start with another's, the page of the longer serves both.
bool PrefixTree::hold(Node& node, size_t track, PagePool::Page page, size_t bytes) {
  std::vector<Place> superseded;
  for (const std::unique_ptr<Node>& sibling : node.parent->children) {
    const std::optional<Place> place = sibling->holdings[track];
    if (!place) continue;
    const int common = common_length(sibling->entries, node.entries);
    if (common == std::ssize(node.entries)) {
      by_age_.splice(by_age_.end(), by_age_, *place);
      return false;
    }
    if (common == std::ssize(sibling->entries)) superseded.push_back(*place);
  }
  node.holdings[track] = by_age_.insert(by_age_.end(), {&node, track, std::move(page), bytes});
  bytes_ += bytes;
  for (const Place place : superseded) drop(place);
  return true;
}

void PrefixTree::evict() { drop(by_age_.begin()); }

/// Page by page, as a long chain of nodes would overflow the stack if each destroyed the next.
void PrefixTree::clear() {
  while (!by_age_.empty()) evict();
}

void PrefixTree::drop(Place place) {
  Node* node = place->node;
  node->holdings[place->track].reset();
  bytes_ -= place->bytes;
  by_age_.erase(place);
  prune(node);
}

void PrefixTree::prune(Node* node) {
  const auto is_held = [](const std::optional<Place>& place) { return place.has_value(); };
  while (node->children.empty() && std::ranges::none_of(node->holdings, is_held)) {
    Node* parent = node->parent;
    if (parent == nullptr) {
      roots_.erase(std::ranges::find(roots_, node, [](auto& root) { return &root.second; }));
      return;
    }
    parent->children.erase(std::ranges::find(parent->children, node, [](const auto& child) { return child.get(); }));
    node = parent;
  }
}

size_t PrefixTree::spare_bytes() const {
  size_t bytes = 0;
  for (const Holding& holding : by_age_) bytes += holding.page.use_count() == 1 ? holding.bytes : 0;
  return bytes;
}

}  // namespace impasto

#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "cache/sequence_cache.hpp"
#include "core/digest.hpp"

namespace impasto {

/// The pages of earlier sequences, by the entries that they came from. It has a node for each page of positions, and
/// shares the pages with whichever sequences hold them. Sequences of different scopes never meet.
///
/// A node may lack the page of a track with a window: those are kept only around the lengths that were inserted, and
/// each is evicted by its own last use.
class PrefixTree {
 public:
  PrefixTree() = default;
  PrefixTree(const PrefixTree&) = delete;
  PrefixTree& operator=(const PrefixTree&) = delete;
  ~PrefixTree() { clear(); }

  /// Offers what it has of a prompt. All sequences of a scope must have the same tracks.
  void offer(const Digest& scope, Offers& offers) const;

  /// Keeps what the sequence has of the pages that it takes to continue from `length`, or from up to kRollback
  /// positions before. Returns how many of them are new here.
  size_t insert(const Digest& scope, const SequenceCache& cache, int length);

  /// Lets go of the page that was used least recently, which is never one that a later page depends on. Not if empty.
  void evict();
  void clear();

  size_t pages() const { return by_age_.size(); }
  size_t bytes() const { return bytes_; }
  /// Of the pages that nothing else holds.
  size_t spare_bytes() const;

 private:
  struct Node;

  struct Holding {
    Node* node;
    size_t track;
    PagePool::Page page;
    size_t bytes;
  };
  using Place = std::list<Holding>::iterator;

  struct Node {
    Node* parent = nullptr;
    std::vector<Entry> entries;                  // as entries_of_page gives them
    std::vector<std::optional<Place>> holdings;  // for each track
    std::vector<std::unique_ptr<Node>> children;
  };

  static Node& child_with(Node& parent, std::span<const Entry> entries, size_t tracks);
  /// Returns whether the page is new.
  bool hold(Node& node, size_t track, PagePool::Page page, size_t bytes);
  void drop(Place place);
  /// Removes the node if it is of no use, and then its ancestors.
  void prune(Node* node);

  std::map<Digest, Node> roots_;
  std::list<Holding> by_age_;  // the oldest first
  size_t bytes_ = 0;
};

}  // namespace impasto

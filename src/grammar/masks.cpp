#include "grammar/masks.hpp"

#include <algorithm>

namespace impasto::grammar {
namespace {

constexpr size_t kMostCachedMasks = 256;

// A mask that took fewer trie nodes is computed again about as fast as it would be copied.
constexpr size_t kLeastNodesToCache = 2000;

}  // namespace

Masks::Masks(Automaton& automaton, const Vocabulary& vocabulary) : automaton_(automaton), vocabulary_(vocabulary) {}

void Masks::fill(State state, std::span<uint32_t> words) {
  if (const auto place = places_.find(state); place != places_.end()) {
    std::ranges::copy(cache_[place->second].words, words.begin());
  } else if (compute(state, words) >= kLeastNodesToCache) {
    remember(state, words);
  }
}

// Returns the number of trie nodes looked at.
size_t Masks::compute(State state, std::span<uint32_t> words) {
  const auto slices = vocabulary_.slices();
  const auto walk_slice = [&](const Vocabulary::Slice& slice) {
    return walk(slice.trie.data(), slice.trie.front(), state, words.data());
  };
  const auto is_decided = [](const Terms::Run& run, int longest) { return run.exact || run.length == longest; };

  // Inside a plain string, the widest alphabet answers for all the others.
  const int longest = std::ranges::max_element(slices, {}, &Vocabulary::Slice::longest)->longest;
  const Terms::Run widest = automaton_.free_run(state, slices[slices.size() - 2].alphabet, longest);
  if (is_decided(widest, longest)) {
    std::ranges::copy(vocabulary_.no_longer_than(widest.length), words.begin());
    return walk_slice(slices.back());
  }

  std::ranges::fill(words, 0U);
  size_t nodes = walk_slice(slices.back());
  for (const Vocabulary::Slice& slice : slices.first(slices.size() - 1)) {
    const Terms::Run run = automaton_.free_run(state, slice.alphabet, slice.longest);
    if (!is_decided(run, slice.longest)) {
      nodes += walk_slice(slice);
    } else if (run.length > 0) {
      const auto short_enough = vocabulary_.no_longer_than(run.length);
      for (size_t i = 0; i < words.size(); ++i) words[i] |= slice.mask[i] & short_enough[i];
    }
  }
  return nodes;
}

size_t Masks::walk(const Vocabulary::TrieNode* trie, const Vocabulary::TrieNode& node, State state, uint32_t* words) {
  const Automaton::Row& row = automaton_.row(state);
  size_t nodes = node.children;
  for (const Vocabulary::TrieNode& child : std::span(trie + node.first_child, node.children)) {
    State next = row[child.byte];
    if (next == Automaton::kUnknown) next = automaton_.learn(state, child.byte);
    if (next == kDead) continue;
    if (child.token >= 0) words[child.token / 32] |= 1U << child.token % 32;
    if (child.children > 0) nodes += walk(trie, child, next, words);
  }
  return nodes;
}

void Masks::remember(State state, std::span<const uint32_t> words) {
  size_t place = cache_.size();
  if (place < kMostCachedMasks) {
    cache_.emplace_back();
  } else {
    place = oldest_++ % kMostCachedMasks;
    places_.erase(cache_[place].state);
  }
  cache_[place].state = state;
  cache_[place].words.assign(words.begin(), words.end());
  places_[state] = place;
}

}  // namespace impasto::grammar

#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "grammar/automaton/automaton.hpp"
#include "grammar/vocabulary.hpp"

namespace impasto::grammar {

/// Computes the token masks of an automaton's states, and keeps the latest of those that took real work.
class Masks {
 public:
  Masks(Automaton& automaton, const Vocabulary& vocabulary);

  /// `words` are exactly the vocabulary's mask_words().
  void fill(State state, std::span<uint32_t> words);

  size_t bytes_held() const { return cache_.size() * vocabulary_.mask_words() * sizeof(uint32_t); }

 private:
  struct Entry {
    State state;
    std::vector<uint32_t> words;
  };

  size_t compute(State state, std::span<uint32_t> words);
  size_t walk(const Vocabulary::TrieNode* trie, const Vocabulary::TrieNode& node, State state, uint32_t* words);
  void remember(State state, std::span<const uint32_t> words);

  Automaton& automaton_;
  const Vocabulary& vocabulary_;
  std::vector<Entry> cache_;
  std::unordered_map<State, size_t> places_;
  size_t oldest_ = 0;
};

}  // namespace impasto::grammar

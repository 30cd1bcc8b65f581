#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "engine/loading.hpp"
#include "grammar/matcher.hpp"

namespace impasto {

/// What each token spells for a constraint. Special and stop tokens, and ids past the tokenizer, spell nothing.
/// Special tokens that are among `markers` keep their spelling.
std::shared_ptr<const grammar::Vocabulary> make_vocabulary(const Tokenizer& tokenizer, int size,
                                                           std::span<const Token> unspelled,
                                                           std::span<const std::string_view> markers = {});

bool has_constraint(const GenerationOptions& options);
/// Compiles the one constraint that the options must have.
grammar::Grammar compile_constraint(const GenerationOptions& options);

/// Keeps the matchers of a model's latest constraints, whose memos make the next request with the same one quicker.
/// Any thread may use it.
class ConstraintCache {
 public:
  struct Entry {
    std::string key;
    grammar::Grammar grammar;
    std::unique_ptr<grammar::Matcher> matcher;
  };
  /// For one request alone. It goes back to the cache, which must outlive it.
  using Lease = std::unique_ptr<Entry, std::function<void(Entry*)>>;

  static constexpr size_t kMostEntries = 32;
  static constexpr size_t kMostBytes = size_t{256} << 20;

  explicit ConstraintCache(const LoadedModel& model) : model_(&model) {}

  Lease lease(const GenerationOptions& options);

 private:
  struct LazyVocabulary {
    std::once_flag built;
    std::shared_ptr<const grammar::Vocabulary> vocabulary;
  };

  std::shared_ptr<const grammar::Vocabulary> vocabulary_for(const GenerationOptions& options);
  std::unique_ptr<Entry> take(const std::string& key);
  void put_back(std::unique_ptr<Entry> entry);

  const LoadedModel* model_;
  LazyVocabulary for_documents_;
  LazyVocabulary for_tools_;
  std::mutex mutex_;
  std::list<std::unique_ptr<Entry>> idle_;  // the latest first
};

}  // namespace impasto

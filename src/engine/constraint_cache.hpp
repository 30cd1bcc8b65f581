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
std::shared_ptr<const grammar::Vocabulary> make_vocabulary(const Tokenizer& tokenizer, int size,
                                                           std::span<const Token> unspelled);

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
  std::unique_ptr<Entry> take(const std::string& key);
  void put_back(std::unique_ptr<Entry> entry);

  const LoadedModel* model_;
  std::once_flag vocabulary_built_;
  std::shared_ptr<const grammar::Vocabulary> vocabulary_;
  std::mutex mutex_;
  std::list<std::unique_ptr<Entry>> idle_;  // the latest first
};

}  // namespace impasto

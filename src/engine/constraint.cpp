#include "impasto/constraint.hpp"

#include <algorithm>
#include <mutex>

#include "core/error.hpp"
#include "engine/constraint_cache.hpp"

namespace impasto {

struct Constraint::State {
  explicit State(grammar::Grammar compiled) : grammar(std::move(compiled)) {}

  grammar::Grammar grammar;
  std::mutex mutex;
  std::unique_ptr<grammar::Matcher> matcher;
};

struct Vocabulary::State {
  std::shared_ptr<const grammar::Vocabulary> trie;
  std::vector<Token> end_tokens;
};

struct Index::State {
  State(const grammar::Grammar& grammar, const Vocabulary& tokens)
      : vocabulary(tokens), matcher(grammar, tokens.state_->trie) {}

  Vocabulary vocabulary;
  std::mutex mutex;
  grammar::Matcher matcher;
};

namespace {

int size_with(size_t size, std::span<const Token> end_tokens) {
  for (const Token token : end_tokens) {
    if (token < 0 || token >= Config::kMostSize) {
      fail(ErrorKind::invalid_argument, "an end token must be from 0 to {}, not {}", Config::kMostSize - 1, token);
    }
    size = std::max<size_t>(size, token + 1);
  }
  return static_cast<int>(size);
}

}  // namespace

Constraint::Constraint(const GenerationOptions& options)
    : state_(std::make_shared<State>(compile_constraint(options))) {}

Constraint Constraint::json_schema(std::string schema, bool any_key_order) {
  return Constraint({.json_schema = std::move(schema), .any_key_order = any_key_order});
}

Constraint Constraint::regex(std::string pattern) { return Constraint({.regex = std::move(pattern)}); }

Constraint Constraint::choice(std::vector<std::string> texts) { return Constraint({.choice = std::move(texts)}); }

Constraint Constraint::grammar(std::string rules) { return Constraint({.grammar = std::move(rules)}); }

const std::vector<std::string>& Constraint::warnings() const { return state_->grammar.warnings(); }

bool Constraint::accepts(std::string_view text) const {
  constexpr size_t kMostMemoBytes = size_t{32} << 20;
  const std::scoped_lock lock(state_->mutex);
  std::unique_ptr<grammar::Matcher>& matcher = state_->matcher;
  if (!matcher || matcher->bytes_held() > kMostMemoBytes) matcher = std::make_unique<grammar::Matcher>(state_->grammar);
  const grammar::State state = matcher->step_bytes(matcher->start(), text);
  return state != grammar::kDead && matcher->is_accepting(state);
}

Vocabulary::Vocabulary(std::span<const std::string> spellings, std::vector<Token> end_tokens) {
  std::vector<std::string_view> views(spellings.begin(), spellings.end());
  views.resize(size_with(views.size(), end_tokens));
  for (const Token token : end_tokens) {
    if (views[token].empty()) continue;
    fail(ErrorKind::invalid_argument, "the end token {} spells {}; give it an empty spelling", token,
         quote(views[token]));
  }
  state_ =
      std::make_shared<const State>(State{std::make_shared<const grammar::Vocabulary>(views), std::move(end_tokens)});
}

Vocabulary::Vocabulary(const Processor& processor, std::vector<Token> end_tokens) {
  const Tokenizer& tokenizer = processor.text_->tokenizer();
  auto trie = make_vocabulary(tokenizer, size_with(tokenizer.size(), end_tokens), end_tokens);
  state_ = std::make_shared<const State>(State{std::move(trie), std::move(end_tokens)});
}

int Vocabulary::size() const { return state_->trie->size(); }

Index::Index(const Constraint& constraint, const Vocabulary& vocabulary)
    : state_(std::make_shared<State>(constraint.state_->grammar, vocabulary)) {
  if (!state_->matcher.closing(state_->matcher.start())) {
    fail(ErrorKind::invalid_argument, "the vocabulary cannot spell a text that meets the constraint");
  }
}

Guide::Guide(Index index, int max_rollback) : index_(std::move(index)), max_rollback_(max_rollback) {
  if (max_rollback < 0) fail(ErrorKind::invalid_argument, "max_rollback must be non-negative, not {}", max_rollback);
  reset();
}

void Guide::reset() {
  const std::scoped_lock lock(index_.state_->mutex);
  place_ = {index_.state_->matcher.start(), false};
  history_.clear();
}

bool Guide::step(Place& place, Token token) const {
  Index::State& index = *index_.state_;
  const std::scoped_lock lock(index.mutex);
  if (std::ranges::count(index.vocabulary.state_->end_tokens, token) > 0) {
    place.has_ended = true;
    return index.matcher.is_accepting(place.state);
  }
  if (place.has_ended || token < 0 || token >= index.vocabulary.size()) return false;
  place.state = index.matcher.step(place.state, token);
  return place.state != grammar::kDead;
}

void Guide::advance(Token token) {
  Place next = place_;
  if (!step(next, token)) {
    fail(ErrorKind::invalid_argument, "token {} may not come next; choose one that the mask allows", token);
  }
  history_.push_back(place_);
  if (history_.size() > max_rollback_) history_.pop_front();
  place_ = next;
}

void Guide::rollback_state(int count) {
  if (count < 0 || count > std::ssize(history_)) {
    fail(ErrorKind::invalid_argument, "cannot roll back {} tokens: {} are remembered, and max_rollback is {}", count,
         history_.size(), max_rollback_);
  }
  for (; count > 0; --count) {
    place_ = history_.back();
    history_.pop_back();
  }
}

bool Guide::accepts_tokens(std::span<const Token> tokens) const {
  Place place = place_;
  return std::ranges::all_of(tokens, [&](Token token) { return step(place, token); });
}

bool Guide::is_finished() const {
  const std::scoped_lock lock(index_.state_->mutex);
  return index_.state_->matcher.is_accepting(place_.state);
}

void Guide::write_mask(std::span<uint32_t> words) const {
  Index::State& index = *index_.state_;
  const Vocabulary::State& vocabulary = *index.vocabulary.state_;
  const auto needed = static_cast<size_t>(vocabulary.trie->mask_words());
  if (words.size() < needed) {
    fail(ErrorKind::invalid_argument, "Invalid buffer size: the mask has {} words, but {} tokens need {}", words.size(),
         vocabulary.trie->size(), needed);
  }
  std::ranges::fill(words.subspan(place_.has_ended ? 0 : needed), 0);
  const std::scoped_lock lock(index.mutex);
  if (!place_.has_ended) index.matcher.fill_mask(place_.state, words.first(needed));
  if (!index.matcher.is_accepting(place_.state)) return;
  for (const Token token : vocabulary.end_tokens) words[token / 32] |= 1U << (token % 32);
}

std::vector<Token> Guide::get_tokens() const {
  std::vector<uint32_t> words(index_.state_->vocabulary.state_->trie->mask_words());
  write_mask(words);
  std::vector<Token> tokens;
  for (Token token = 0; token < 32 * std::ssize(words); ++token) {
    if ((words[token / 32] >> (token % 32) & 1U) != 0) tokens.push_back(token);
  }
  return tokens;
}

}  // namespace impasto

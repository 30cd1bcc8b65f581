#include "grammar/matcher.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <unordered_set>
#include <utility>

#include "core/error.hpp"
#include "grammar/automaton/automaton.hpp"
#include "grammar/masks.hpp"

namespace impasto::grammar {
namespace {

constexpr size_t kMostForcedBytes = 4096;

/// All bytes, starting with those that make the plainest filler: a, b, c, ... and 0, 1, 2, ...
constexpr std::array<uint8_t, 256> kFillerOrder = [] {
  constexpr std::array<std::pair<int, int>, 6> kRuns = {
      {{'a', 'z'}, {'0', '9'}, {':', '`'}, {' ', '/'}, {'{', 255}, {0, ' ' - 1}}};
  std::array<uint8_t, 256> order{};
  size_t size = 0;
  for (const auto& [first, last] : kRuns) {
    for (int byte = first; byte <= last; ++byte) order[size++] = static_cast<uint8_t>(byte);
  }
  return order;
}();

/// Searches all shortest completions, token by token, for one that the vocabulary can spell.
class ClosingSearch {
 public:
  ClosingSearch(Automaton& automaton, const Vocabulary& vocabulary) : automaton_(automaton), vocabulary_(vocabulary) {}

  std::optional<std::vector<Token>> from(State start) {
    steps_ = {{start, -1, 0}};
    for (open_ = {0}; !open_.empty() && steps_.size() < kMostStates;) {
      const size_t step = open_.back();
      open_.pop_back();
      if (automaton_.cost(steps_[step].state) == 0) return tokens_to(step);
      automaton_.begin_task();
      for (const auto& slice : vocabulary_.slices()) walk(slice.trie, slice.trie.front(), steps_[step].state, step);
    }
    return std::nullopt;
  }

 private:
  static constexpr size_t kMostStates = 10'000;

  struct Step {
    State state;
    Token token;
    size_t previous;
  };

  void walk(std::span<const Vocabulary::TrieNode> trie, const Vocabulary::TrieNode& node, State state, size_t from) {
    for (const Vocabulary::TrieNode& child : trie.subspan(node.first_child, node.children)) {
      const State next = automaton_.step(state, child.byte);
      if (next == kDead || automaton_.cost(next) >= automaton_.cost(state)) continue;
      if (child.token >= 0 && seen_.insert(next).second) {
        open_.push_back(steps_.size());
        steps_.push_back({next, child.token, from});
      }
      walk(trie, child, next, from);
    }
  }

  std::vector<Token> tokens_to(size_t step) const {
    std::vector<Token> tokens;
    for (; step != 0; step = steps_[step].previous) tokens.push_back(steps_[step].token);
    std::ranges::reverse(tokens);
    return tokens;
  }

  Automaton& automaton_;
  const Vocabulary& vocabulary_;
  std::vector<Step> steps_;
  std::vector<size_t> open_;
  std::unordered_set<State> seen_;
};

}  // namespace

Matcher::Matcher(const Grammar& grammar, std::shared_ptr<const Vocabulary> vocabulary)
    : vocabulary_(std::move(vocabulary)),
      automaton_(std::make_unique<Automaton>(grammar.syntax_->clone())),
      masks_(vocabulary_ ? std::make_unique<Masks>(*automaton_, *vocabulary_) : nullptr) {}

Matcher::Matcher(Matcher&&) noexcept = default;
Matcher& Matcher::operator=(Matcher&&) noexcept = default;
Matcher::~Matcher() = default;

const Vocabulary& Matcher::vocabulary() const {
  if (!vocabulary_) fail(ErrorKind::internal, "a matcher with no vocabulary was asked about tokens");
  return *vocabulary_;
}

State Matcher::start() const { return automaton_->start(); }

State Matcher::step_bytes(State state, std::string_view bytes) {
  for (size_t i = 0; i < bytes.size() && state != kDead; ++i) {
    automaton_->begin_task();
    state = automaton_->step(state, static_cast<uint8_t>(bytes[i]));
  }
  return state;
}

State Matcher::step(State state, Token token) {
  const std::string_view bytes = vocabulary().bytes(token);
  return bytes.empty() ? kDead : step_bytes(state, bytes);
}

bool Matcher::is_accepting(State state) const { return state != kDead && automaton_->cost(state) == 0; }

void Matcher::fill_mask(State state, std::span<uint32_t> words) {
  const size_t needed = vocabulary().mask_words();
  if (words.size() < needed) {
    fail(ErrorKind::invalid_argument, "a mask of {} tokens takes {} words, not {}", vocabulary().size(), needed,
         words.size());
  }
  std::ranges::fill(words.subspan(state == kDead ? 0 : needed), 0U);
  if (state == kDead) return;
  automaton_->begin_task();
  masks_->fill(state, words.first(needed));
}

std::string Matcher::forced_bytes(State state) {
  const auto is_live = [](State next) { return next != kDead; };
  std::string bytes;
  while (state != kDead && !is_accepting(state) && bytes.size() < kMostForcedBytes) {
    automaton_->begin_task();
    const Automaton::Row& row = automaton_->row(state);
    if (std::ranges::count_if(row, is_live) != 1) break;
    const auto byte = static_cast<uint8_t>(std::ranges::find_if(row, is_live) - row.begin());
    bytes.push_back(static_cast<char>(byte));
    state = automaton_->step(state, byte);
  }
  return bytes;
}

std::vector<Token> Matcher::forced(State state) {
  std::vector<Token> tokens = vocabulary().spell(forced_bytes(state)).value_or(std::vector<Token>{});
  if (!tokens.empty()) tokens.pop_back();
  return tokens;
}

int Matcher::closing_bound(State state) const {
  constexpr Cost kMost = std::numeric_limits<int>::max();
  return static_cast<int>(state == kDead ? kMost : std::min(automaton_->cost(state), kMost));
}

std::optional<std::string> Matcher::closing_bytes(State state) {
  if (closing_bound(state) > kMostClosingBytes) return std::nullopt;
  std::string bytes;
  while (!is_accepting(state)) {
    automaton_->begin_task();
    const auto* const byte = std::ranges::find_if(kFillerOrder, [&](uint8_t candidate) {
      const State next = automaton_->step(state, candidate);
      return next != kDead && automaton_->cost(next) < automaton_->cost(state);
    });
    if (byte == kFillerOrder.end()) fail(ErrorKind::internal, "a constraint's state has no way to its end");
    bytes.push_back(static_cast<char>(*byte));
    state = automaton_->step(state, *byte);
  }
  return bytes;
}

std::optional<std::vector<Token>> Matcher::closing(State state) {
  const auto bytes = closing_bytes(state);
  if (!bytes) return std::nullopt;
  if (auto tokens = vocabulary().spell(*bytes)) return tokens;
  return ClosingSearch(*automaton_, vocabulary()).from(state);
}

size_t Matcher::bytes_held() const { return automaton_->bytes_held() + (masks_ ? masks_->bytes_held() : 0); }

}  // namespace impasto::grammar

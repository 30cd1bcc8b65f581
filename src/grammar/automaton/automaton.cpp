#include "grammar/automaton/automaton.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "grammar/automaton/scanner.hpp"

namespace impasto::grammar {
namespace {

constexpr size_t kMostBytesHeld = 500'000'000;

constexpr int32_t kFinished = 0;  // the frame with nothing left to match
constexpr State kEmptyStack = 0;  // holds only that frame

}  // namespace

Automaton::Automaton(std::unique_ptr<Syntax> syntax) : syntax_(std::move(syntax)) {
  for (Budget* budget : syntax_->budgets()) budget->reset();
  intern(Frame{});
  state_keys_.intern(std::array{kFinished, kEmptyStack});
  states_.push_back({.cost = 0});
  start_ = push(syntax_->start(), kEmptyStack);
}

void Automaton::begin_task() {
  for (Budget* budget : syntax_->budgets()) budget->refill();
}

Automaton::FrameId Automaton::intern(const Frame& frame) {
  const FrameId id =
      frame_keys_.intern(std::array{static_cast<int32_t>(frame.symbol), frame.subject, frame.position, frame.detail});
  if (frame_keys_.size() > frames_.size()) frames_.push_back({frame});
  if (frames_[id].cost < 0) {
    frames_[id].cost = frame.is_terminal() ? cost_of(syntax_->lexicon.of(frame), frame) : syntax_->cost(frame);
  }
  return id;
}

// Valid until the next call.
std::span<const Automaton::Transition> Automaton::transitions(FrameId terminal) {
  if (frames_[terminal].transitions.offset < 0) {
    const Frame frame = frames_[terminal].frame;
    const size_t offset = transitions_.size();
    for (const Move& move : moves_of(syntax_->lexicon.of(frame), frame)) {
      const FrameId next = intern(move.next);
      if (frames_[next].cost < kNever) transitions_.push_back({move.first, move.last, next});
    }
    frames_[terminal].transitions = {static_cast<int32_t>(offset), static_cast<int32_t>(transitions_.size() - offset)};
  }
  const Extent extent = frames_[terminal].transitions;
  return std::span(transitions_).subspan(extent.offset, extent.size);
}

// `threads` are sorted, with distinct tops.
State Automaton::intern(std::span<const Thread> threads) {
  if (threads.empty()) return kDead;
  syntax_->budget.spend(threads.size() + 2);
  Cost cost = kNever;
  scratch_key_.clear();
  for (const auto [top, below] : threads) {
    scratch_key_.push_back(top);
    scratch_key_.push_back(below);
    cost = std::min(cost, plus(frames_[top].cost, states_[below].cost));
  }
  if (cost == kNever) return kDead;
  const State state = state_keys_.intern(scratch_key_);
  if (state_keys_.size() > states_.size()) states_.push_back({.cost = cost});
  return state;
}

State Automaton::push(std::span<const Frame> frames, State below) {
  for (size_t i = frames.size(); i-- > 0 && below != kDead;) {
    const FrameId top = intern(frames[i]);
    if (top != kFinished) below = intern(std::array{Thread{top, below}});
  }
  return below;
}

void Automaton::append_threads(State state, std::vector<Thread>& threads) {
  const auto key = state_keys_[state];
  syntax_->budget.spend(key.size());
  for (size_t i = 0; i < key.size(); i += 2) threads.push_back({key[i], key[i + 1]});
}

void Automaton::merge_equal_tops(std::vector<Thread>& threads) {
  make_set(threads);
  size_t kept = 0;
  for (size_t i = 0; i < threads.size(); ++i) {
    Thread merged = threads[i];
    if (i + 1 < threads.size() && threads[i + 1].top == merged.top) {
      std::vector<State> below = {merged.below};
      while (i + 1 < threads.size() && threads[i + 1].top == merged.top) below.push_back(threads[++i].below);
      merged.below = unite(std::move(below));
    }
    threads[kept++] = merged;
  }
  threads.resize(kept);
}

State Automaton::unite(std::vector<State> states) {
  make_set(states);
  if (states.size() == 1) return states.front();
  syntax_->budget.spend(4 * states.size());
  const int32_t id = union_keys_.intern(states);
  unions_.resize(union_keys_.size(), kUnknown);
  if (unions_[id] == kUnknown) {
    const Budget::Level level(syntax_->budget);
    std::vector<Thread> threads;
    for (const State state : states) append_threads(state, threads);
    merge_equal_tops(threads);
    unions_[id] = intern(threads);
  }
  return unions_[id];
}

// The threads, each topped by a terminal, that can read the next byte. Valid until the next call.
std::span<const Automaton::Thread> Automaton::readers(State state) {
  if (states_[state].readers.offset < 0) {
    const Budget::Level level(syntax_->budget);
    if (bytes_held() > kMostBytesHeld) {
      fail(ErrorKind::out_of_resources, "matching the constraint takes more than {}; simplify it",
           format_bytes(kMostBytesHeld));
    }
    std::vector<Thread> own;
    append_threads(state, own);
    std::vector<Thread> terminals;
    std::vector<Thread> pending;
    for (const Thread& thread : own) {
      if (thread.top == kFinished) continue;
      (frames_[thread.top].frame.is_terminal() ? terminals : pending).push_back(thread);
      if (frames_[thread.top].cost > 0) continue;
      const auto exposed = readers(thread.below);
      syntax_->budget.spend(exposed.size());
      terminals.insert(terminals.end(), exposed.begin(), exposed.end());
    }
    expand(std::move(pending), terminals);
    merge_equal_tops(terminals);
    states_[state].readers = {static_cast<int32_t>(readers_.size()), static_cast<int32_t>(terminals.size())};
    readers_.insert(readers_.end(), terminals.begin(), terminals.end());
  }
  const Extent extent = states_[state].readers;
  return std::span(readers_).subspan(extent.offset, extent.size);
}

// In order of rank, so that all the ways to reach a nonterminal are merged before it is expanded, once.
void Automaton::expand(std::vector<Thread> pending, std::vector<Thread>& terminals) {
  const auto priority = [&](const Thread& thread) {
    return std::pair(syntax_->rank(frames_[thread.top].frame), thread.top);
  };
  std::ranges::make_heap(pending, {}, priority);
  while (!pending.empty()) {
    const FrameId top = pending.front().top;
    std::vector<State> callers;
    while (!pending.empty() && pending.front().top == top) {
      callers.push_back(pending.front().below);
      std::ranges::pop_heap(pending, {}, priority);
      pending.pop_back();
    }
    const State below = unite(std::move(callers));
    const Alternatives alternatives = syntax_->expand(frames_[top].frame);
    for (size_t i = 0; i < alternatives.size(); ++i) {
      syntax_->budget.spend(4);
      const Frame& first = alternatives[i].front();
      const Thread thread{intern(first), push(alternatives[i].subspan(1), below)};
      if (thread.below == kDead || frames_[thread.top].cost == kNever) continue;
      if (first.is_terminal()) {
        terminals.push_back(thread);
      } else {
        pending.push_back(thread);
        std::ranges::push_heap(pending, {}, priority);
      }
    }
  }
}

// Also narrows `first_alike` and `last_alike` to the bytes around `byte` that lead to the same state.
State Automaton::follow(State state, uint8_t byte, int& first_alike, int& last_alike) {
  std::vector<Thread> next;
  for (const auto [top, below] : readers(state)) {
    syntax_->budget.spend(1);
    for (const Transition& transition : transitions(top)) {
      if (transition.last < byte) {
        first_alike = std::max(first_alike, transition.last + 1);
      } else if (transition.first > byte) {
        last_alike = std::min(last_alike, transition.first - 1);
      } else {
        first_alike = std::max<int>(first_alike, transition.first);
        last_alike = std::min<int>(last_alike, transition.last);
        if (transition.next == kFinished) {
          append_threads(below, next);
        } else {
          next.push_back({transition.next, below});
        }
      }
    }
  }
  merge_equal_tops(next);
  return intern(next);
}

const Automaton::Row& Automaton::make_row(State state) {
  Row& row = rows_.emplace_back();
  row.fill(kDead);
  for (const Thread& reader : readers(state)) {
    for (const Transition& transition : transitions(reader.top)) {
      std::fill(row.begin() + transition.first, row.begin() + transition.last + 1, kUnknown);
    }
  }
  states_[state].row = &row;
  return row;
}

State Automaton::learn(State state, uint8_t byte) {
  int first = 0;
  int last = 255;
  const State next = follow(state, byte, first, last);
  if (Row* row = states_[state].row) std::fill(row->begin() + first, row->begin() + last + 1, next);
  return next;
}

State Automaton::step(State state, uint8_t byte) {
  // A counter makes a new state of every byte, so a state earns its row only when it is seen again.
  const bool first_visit = !std::exchange(states_[state].visited, true);
  const State next = first_visit && !states_[state].row ? kUnknown : row(state)[byte];
  return next == kUnknown ? learn(state, byte) : next;
}

Terms::Run Automaton::free_run(State state, const CharSet& alphabet, int longest) {
  const auto threads = readers(state);
  Terms::Run best;
  for (const auto [top, below] : threads) {
    const Frame& frame = frames_[top].frame;
    Terms& terms = syntax_->lexicon.of(frame);
    if (frame.position != 0 || terms.is_literal(frame.subject)) continue;
    const Terms::Run run = terms.free_run(frame.subject, alphabet, longest);
    // A run that is too long for plain text may carry on into what lies below it.
    const bool alone = threads.size() == 1 && (frame.symbol != Symbol::text || below == kEmptyStack);
    best = {std::max(best.length, run.length), run.exact && alone};
  }
  return best;
}

size_t Automaton::bytes_held() const {
  return syntax_->bytes_held() + frame_keys_.bytes_held() + state_keys_.bytes_held() + union_keys_.bytes_held() +
         frames_.capacity() * sizeof(FrameInfo) + transitions_.capacity() * sizeof(Transition) +
         states_.capacity() * sizeof(StateInfo) + readers_.capacity() * sizeof(Thread) + rows_.size() * sizeof(Row) +
         unions_.capacity() * sizeof(State);
}

}  // namespace impasto::grammar

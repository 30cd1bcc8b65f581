#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "grammar/automaton/interner.hpp"
#include "grammar/automaton/syntax.hpp"
#include "grammar/matcher.hpp"

namespace impasto::grammar {

/// The deterministic, lazily built byte automaton of a Syntax.
///
/// A state is a set of stacks, stored as a set of threads: a top frame and the state below it. Threads with the same
/// top are merged and states are interned, so alternatives share their work and an ambiguous grammar does not multiply
/// stacks. Frames that cannot be finished are never pushed, so every state can be completed.
class Automaton {
 public:
  /// The state after each byte: kDead, a state, or kUnknown until learn() is asked.
  using Row = std::array<State, 256>;
  static constexpr State kUnknown = -2;

  explicit Automaton(std::unique_ptr<Syntax> syntax);

  /// kDead if nothing matches.
  State start() const { return start_; }

  /// The bytes of a shortest completion.
  Cost cost(State state) const { return states_[state].cost; }

  State step(State state, uint8_t byte);

  /// Valid for the life of the automaton.
  const Row& row(State state) { return states_[state].row ? *states_[state].row : make_row(state); }
  State learn(State state, uint8_t byte);

  /// A run of the alphabet's characters that is surely allowed. It must hold none that JSON escapes.
  Terms::Run free_run(State state, const CharSet& alphabet, int longest);

  /// Adds to the allowance of work. Callers do so for each byte or mask that they are asked for.
  void begin_task();

  size_t bytes_held() const;

 private:
  using FrameId = int32_t;

  struct Thread {
    FrameId top;
    State below;
    auto operator<=>(const Thread&) const = default;
  };

  struct Transition {
    uint8_t first;
    uint8_t last;
    FrameId next;
  };

  /// A part of one of the pools below, once it has been computed.
  struct Extent {
    int32_t offset = -1;
    int32_t size = 0;
  };

  struct FrameInfo {
    Frame frame;
    Cost cost = -1;
    Extent transitions;
  };

  struct StateInfo {
    Cost cost = kNever;
    Row* row = nullptr;
    Extent readers;
    bool visited = false;
  };

  FrameId intern(const Frame& frame);
  std::span<const Transition> transitions(FrameId terminal);

  State intern(std::span<const Thread> threads);
  State push(std::span<const Frame> frames, State below);
  void append_threads(State state, std::vector<Thread>& threads);
  void merge_equal_tops(std::vector<Thread>& threads);
  State unite(std::vector<State> states);

  std::span<const Thread> readers(State state);
  void expand(std::vector<Thread> pending, std::vector<Thread>& terminals);
  State follow(State state, uint8_t byte, int& first_alike, int& last_alike);
  const Row& make_row(State state);

  std::unique_ptr<Syntax> syntax_;
  Interner frame_keys_;
  std::vector<FrameInfo> frames_;
  std::vector<Transition> transitions_;
  Interner state_keys_;
  std::vector<StateInfo> states_;
  std::vector<Thread> readers_;
  std::deque<Row> rows_;
  Interner union_keys_;
  std::vector<State> unions_;
  std::vector<int32_t> scratch_key_;
  State start_ = kDead;
};

}  // namespace impasto::grammar

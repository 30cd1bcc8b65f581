#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "grammar/automaton/terms.hpp"

namespace impasto::grammar {

enum class Symbol : uint8_t {
  // Terminals, which read bytes. Their subject is a Term.
  text,            ///< Plain UTF-8.
  string,          ///< The inside of a JSON string, and its closing quote.
  literal_string,  ///< The same with no needless escapes, so that a key or an enum's value has one ASCII spelling.
  // Nonterminals, which a Syntax expands.
  rule,
  value,
  items,
  members,
  key,
  after_key,
};

/// One entry of a stack: something that remains to be matched. The symbol decides what the numbers mean.
struct Frame {
  Symbol symbol = Symbol::text;
  int32_t subject = kEmptyText;
  int32_t position = 0;
  int32_t detail = 0;

  bool is_terminal() const { return symbol < Symbol::rule; }
  bool operator==(const Frame&) const = default;
};

/// The terms that a grammar's terminals refer to.
struct Lexicon {
  Terms text{Spelling::utf8};
  Terms strings{Spelling::json_string};

  Terms& of(const Frame& terminal) { return terminal.symbol == Symbol::text ? text : strings; }
};

/// Sequences of frames, stored flat.
class Alternatives {
 public:
  void add(std::initializer_list<Frame> sequence) {
    frames_.insert(frames_.end(), sequence);
    ends_.push_back(frames_.size());
  }

  size_t size() const { return ends_.size() - 1; }
  std::span<const Frame> operator[](size_t i) const {
    return std::span(frames_).subspan(ends_[i], ends_[i + 1] - ends_[i]);
  }

 private:
  std::vector<Frame> frames_;
  std::vector<size_t> ends_ = {0};
};

/// A context-free grammar whose productions are made on demand. Using it adds to its tables, so each matcher works on
/// a clone.
class Syntax {
 public:
  virtual ~Syntax() = default;

  virtual std::unique_ptr<Syntax> clone() const = 0;

  /// The whole output, first frame first.
  virtual std::vector<Frame> start() = 0;

  /// Every way for a nonterminal to match at least one byte. In each, the first frame reads that byte.
  virtual Alternatives expand(const Frame& frame) = 0;

  /// The bytes of a nonterminal's shortest match, or kNever.
  virtual Cost cost(const Frame& frame) = 0;

  /// Higher than the rank of any nonterminal that one of this frame's alternatives starts with.
  virtual int rank(const Frame& frame) const = 0;

  virtual size_t bytes_held() const { return lexicon.text.bytes_held() + lexicon.strings.bytes_held(); }

  std::array<Budget*, 3> budgets() { return {&budget, &lexicon.text.budget(), &lexicon.strings.budget()}; }

  Lexicon lexicon;
  Budget budget;
  std::vector<std::string> warnings;
};

}  // namespace impasto::grammar

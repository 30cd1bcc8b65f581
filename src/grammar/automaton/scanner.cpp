#include "grammar/automaton/scanner.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

namespace impasto::grammar {
namespace {

enum class Phase : uint8_t {
  between,
  utf8,          // `detail` is the first character that the bytes so far could become.
  utf8_decided,  // They all lead to the same term, which is already the subject. Most states merge this way.
  backslash,
  escape,      // In \uXXXX; `detail` is the first UTF-16 unit that it could become.
  low_escape,  // In the \uXXXX after a high surrogate, whose ten bits are the upper half of `detail`.
};

constexpr int kPhaseShift = 3;  // `position` holds the phase above the number of bytes left in it
constexpr char32_t kHighSurrogate = 0xD800;
constexpr char32_t kLowSurrogate = 0xDC00;
constexpr std::array<char32_t, 4> kFirstWithContinuations = {0, 0x80, 0x800, 0x10000};

constexpr char32_t astral(char32_t high_bits, char32_t low_bits) { return 0x10000 + (high_bits << 10 | low_bits); }

class Scanner {
 public:
  Scanner(Terms& terms, const Frame& frame)
      : terms_(terms),
        symbol_(frame.symbol),
        term_(frame.subject),
        phase_(static_cast<Phase>(frame.position >> kPhaseShift)),
        left_(frame.position & ((1 << kPhaseShift) - 1)),
        partial_(frame.detail) {}

  std::vector<Move> moves() && {
    switch (phase_) {
      case Phase::between: add_first_bytes(); break;
      case Phase::utf8: add_utf8(0x80, 0xBF, partial_, left_ - 1, kFirstWithContinuations[left_]); break;
      case Phase::utf8_decided: add(0x80, 0xBF, left_ == 1 ? at(term_) : at(term_, phase_, left_ - 1)); break;
      case Phase::backslash: add_escape_letters(); break;
      case Phase::escape:
      case Phase::low_escape: add_escape_bytes(); break;
    }
    return std::move(moves_);
  }

  Cost cost() && {
    const Cost quote = symbol_ == Symbol::text ? 0 : 1;
    switch (phase_) {
      case Phase::between:
      case Phase::utf8_decided: return plus(left_ + quote, terms_.shortest(term_));
      case Phase::utf8: {
        const char32_t first = std::max(partial_, kFirstWithContinuations[left_]);
        return plus(left_ + quote, cheapest_after(first, partial_ + (1 << 6 * left_) - 1));
      }
      case Phase::escape: return plus(left_ + quote, cheapest_after_escape());
      case Phase::low_escape: return plus(left_ + quote, cheapest_after_low_escape());
      case Phase::backslash: break;
    }
    add_escape_letters();
    Cost best = kNever;
    for (const Move& move : moves_) best = std::min(best, cost_of(terms_, move.next));
    return plus(1, best);
  }

 private:
  Frame at(Term term, Phase phase = Phase::between, int left = 0, char32_t partial = 0) const {
    return {symbol_, term, static_cast<int32_t>(phase) << kPhaseShift | left, static_cast<int32_t>(partial)};
  }

  void add(char32_t first, char32_t last, const Frame& next) {
    if (first > last || next.subject == kNothing) return;
    if (!moves_.empty() && moves_.back().last + 1U == first && moves_.back().next == next) {
      moves_.back().last = static_cast<uint8_t>(last);
    } else {
      moves_.push_back({static_cast<uint8_t>(first), static_cast<uint8_t>(last), next});
    }
  }

  void add_ascii(char32_t first, char32_t last) {
    for (const Edge& edge : terms_.edges(term_)) {
      if (edge.first > last) break;
      add(std::max(first, edge.first), std::min(last, edge.last), at(edge.next));
    }
  }

  void add_first_bytes() {
    if (symbol_ == Symbol::text) {
      add_ascii(0, 0x7F);
    } else {
      add_ascii(' ', '"' - 1);
      add_ascii('"' + 1, '\\' - 1);
      add_ascii('\\' + 1, 0x7F);
      if (terms_.is_nullable(term_)) add('"', '"', Frame{});
      if (may_escape()) add('\\', '\\', at(term_, Phase::backslash));
    }
    add_utf8(0xC2, 0xDF, 0x80, 1, kFirstWithContinuations[1]);
    add_utf8(0xE0, 0xEF, 0, 2, kFirstWithContinuations[2]);
    add_utf8(0xF0, 0xF4, 0, 3, kFirstWithContinuations[3]);
  }

  bool may_escape() {
    return std::ranges::any_of(terms_.edges(term_), [&](const Edge& edge) {
      return symbol_ == Symbol::string || edge.first <= '"' || edge.last >= 0x7F ||
             (edge.first <= '\\' && edge.last >= '\\');
    });
  }

  // Each byte picks the next block of 64^left characters from `base`. Those below `floor` would be overlong.
  void add_utf8(char32_t first_byte, char32_t last_byte, char32_t base, int left, char32_t floor) {
    const auto edges = terms_.edges(term_);
    const char32_t size = 1 << 6 * left;
    auto edge = std::ranges::lower_bound(edges, std::max(base, floor), {}, &Edge::last);
    for (char32_t byte = first_byte; byte <= last_byte; ++byte, base += size) {
      const char32_t last = base + size - 1;
      while (edge != edges.end() && edge->last < base) ++edge;
      if (edge == edges.end()) break;
      if (edge->first > last || last < floor) continue;
      if (left == 0) {
        add(byte, byte, at(edge->next));
      } else if (base >= floor && edge->first <= base && edge->last >= last) {
        add(byte, byte, at(edge->next, Phase::utf8_decided, left));
      } else {
        add(byte, byte, at(term_, Phase::utf8, left, base));
      }
    }
  }

  void add_escape_letters() {
    constexpr std::string_view kLetters = "\"\\bfnrt/";
    constexpr std::string_view kMeanings = "\"\\\b\f\n\r\t/";
    for (size_t i = 0; i < kLetters.size(); ++i) {
      if (kLetters[i] == '/' && symbol_ == Symbol::literal_string) continue;
      add(kLetters[i], kLetters[i], at(terms_.after(term_, kMeanings[i])));
    }
    add('u', 'u', at(term_, Phase::escape, 4));
  }

  void add_escape_bytes() {
    if (left_ > 4) {
      const char32_t byte = left_ == 6 ? '\\' : 'u';
      add(byte, byte, at(term_, phase_, left_ - 1, partial_));
      return;
    }
    for (char32_t digit = 0; digit < 16; ++digit) {
      const char32_t partial = partial_ + (digit << 4 * (left_ - 1));
      const Frame next = left_ > 1 ? at(term_, phase_, left_ - 1, partial) : after_unit(partial);
      const char32_t byte = digit < 10 ? '0' + digit : 'a' + digit - 10;
      add(byte, byte, next);
      if (digit >= 10) add(byte - 'a' + 'A', byte - 'a' + 'A', next);
    }
  }

  Frame after_unit(char32_t unit) {
    if (phase_ == Phase::low_escape) return at(terms_.after(term_, astral(unit >> 16, unit & 0x3FF)));
    if (unit >= kHighSurrogate && unit < kLowSurrogate) return at(term_, Phase::low_escape, 6, (unit & 0x3FF) << 16);
    const bool needless = symbol_ == Symbol::literal_string && unit >= ' ' && unit < 0x7F;
    return at(needless ? kNothing : terms_.after(term_, unit));
  }

  Cost cheapest_after(char32_t first, char32_t last) {
    if (first > last) return kNever;
    const auto edges = terms_.edges(term_);
    Cost best = kNever;
    auto edge = std::ranges::lower_bound(edges, first, {}, &Edge::last);
    for (; edge != edges.end() && edge->first <= last; ++edge) best = std::min(best, terms_.shortest(edge->next));
    return best;
  }

  Cost cheapest_after_escape() {
    const char32_t last = partial_ + (1 << 4 * left_) - 1;
    const char32_t after_controls = symbol_ == Symbol::literal_string ? 0x7F : ' ';
    const Cost single = std::min(cheapest_after(partial_, std::min<char32_t>(last, ' ' - 1)),
                                 cheapest_after(std::max(partial_, after_controls), last));
    const char32_t first_high = std::max(partial_, kHighSurrogate);
    const char32_t last_high = std::min<char32_t>(last, kLowSurrogate - 1);
    if (first_high > last_high) return single;
    return std::min(single, plus(6, cheapest_after(astral(first_high & 0x3FF, 0), astral(last_high & 0x3FF, 0x3FF))));
  }

  Cost cheapest_after_low_escape() {
    const char32_t unit = partial_ & 0xFFFF;
    const char32_t first = std::max(unit, kLowSurrogate);
    const char32_t last = std::min<char32_t>(unit + (1 << 4 * std::min(left_, 4)) - 1, 0xDFFF);
    if (first > last) return kNever;
    return cheapest_after(astral(partial_ >> 16, first & 0x3FF), astral(partial_ >> 16, last & 0x3FF));
  }

  Terms& terms_;
  Symbol symbol_;
  Term term_;
  Phase phase_;
  int left_;
  char32_t partial_;
  std::vector<Move> moves_;
};

}  // namespace

std::vector<Move> moves_of(Terms& terms, const Frame& terminal) { return Scanner(terms, terminal).moves(); }

Cost cost_of(Terms& terms, const Frame& terminal) { return Scanner(terms, terminal).cost(); }

}  // namespace impasto::grammar

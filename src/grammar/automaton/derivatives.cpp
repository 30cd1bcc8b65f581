// The edges of a term, and the searches along them.

#include <algorithm>
#include <queue>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "core/utf8.hpp"
#include "grammar/automaton/terms.hpp"

namespace impasto::grammar {
namespace {

void append_edge(std::vector<Edge>& edges, const Edge& edge) {
  if (edge.next == kNothing || edge.first > edge.last) return;
  if (!edges.empty() && edges.back().next == edge.next && edges.back().last + 1 == edge.first) {
    edges.back().last = edge.last;
  } else {
    edges.push_back(edge);
  }
}

/// Calls `visit` with each term that a character of `alphabet` leads to, or with kNothing for one that has no edge.
template <typename Visit>
void for_each_successor(std::span<const Edge> edges, const CharSet& alphabet, const Visit& visit) {
  for (auto [first, last] : alphabet.ranges()) {
    auto edge = std::ranges::lower_bound(edges, first, {}, &Edge::last);
    for (; edge != edges.end() && edge->first <= last; ++edge) {
      if (edge->first > first) visit(kNothing);
      visit(edge->next);
      first = edge->last + 1;
    }
    if (first <= last) visit(kNothing);
  }
}

}  // namespace

std::span<const Edge> Terms::edges(Term term) {
  if (!facts_[term].has_edges) {
    const Budget::Level level(budget_);
    std::vector<Edge> derived = derive(term);
    budget_.spend(derived.size());
    edge_count_ += derived.capacity();
    edges_[term] = std::move(derived);
    facts_[term].has_edges = true;
  }
  return edges_[term];
}

std::vector<Edge> Terms::derive(Term term) {
  const std::vector<int32_t> operands = operands_of(term);
  switch (const Kind kind = kind_of(term)) {
    case Kind::nothing:
    case Kind::empty_text: break;
    case Kind::chars: {
      std::vector<Edge> result;
      for (size_t i = 0; i < operands.size(); i += 2) {
        result.push_back({static_cast<char32_t>(operands[i]), static_cast<char32_t>(operands[i + 1]), kEmptyText});
      }
      return result;
    }
    case Kind::concat: {
      std::vector<Edge> in_head = followed_by(edges(operands[0]), operands[1]);
      if (!is_nullable(operands[0])) return in_head;
      return combine(Kind::any_of, {in_head, edges(operands[1])});
    }
    case Kind::repeat: {
      const int32_t most = operands[2] == kUnbounded ? kUnbounded : operands[2] - 1;
      const Term rest = repeat(operands[0], std::max(operands[1] - 1, 0), most);
      return followed_by(edges(operands[0]), rest);
    }
    case Kind::any_of:
    case Kind::all_of: {
      std::vector<std::span<const Edge>> lists;
      lists.reserve(operands.size());
      for (const Term operand : operands) lists.push_back(edges(operand));
      return combine(kind, lists);
    }
    case Kind::negation: return complement(edges(operands[0]));
    case Kind::residue: return residue_edges(operands);
  }
  return {};
}

std::vector<Edge> Terms::followed_by(std::span<const Edge> edges, Term tail) {
  std::vector<Edge> result;
  result.reserve(edges.size());
  Term head = kNothing;
  Term joined = kNothing;
  for (const Edge& edge : edges) {
    if (edge.next != head && kind_of(edge.next) == Kind::any_of) {
      // With alternatives kept at the top, a derivative is a set of positions in the expression and stays small.
      std::vector<Term> options = operands_of(edge.next);
      for (Term& option : options) option = concat(option, tail);
      joined = any_of(std::move(options));
    } else if (edge.next != head) {
      joined = concat(edge.next, tail);
    }
    head = edge.next;
    append_edge(result, {edge.first, edge.last, joined});
  }
  return result;
}

std::vector<Edge> Terms::combine(Kind kind, const std::vector<std::span<const Edge>>& lists) {
  std::vector<char32_t> cuts;
  for (const auto list : lists) {
    budget_.spend(2 * list.size());
    for (const Edge& edge : list) cuts.insert(cuts.end(), {edge.first, edge.last + 1});
  }
  make_set(cuts);

  std::vector<std::pair<size_t, Term>> pieces;  // the index of an interval between cuts, and where it leads
  for (const auto list : lists) {
    for (const Edge& edge : list) {
      for (size_t i = std::ranges::lower_bound(cuts, edge.first) - cuts.begin(); cuts[i] <= edge.last; ++i) {
        budget_.spend(2);
        pieces.emplace_back(i, edge.next);
      }
    }
  }
  std::ranges::sort(pieces);

  std::vector<Edge> result;
  std::vector<Term> group;
  std::vector<Term> previous_group;
  Term next = kNothing;
  for (size_t i = 0; i < pieces.size();) {
    const size_t interval = pieces[i].first;
    for (group.clear(); i < pieces.size() && pieces[i].first == interval; ++i) group.push_back(pieces[i].second);
    if (kind == Kind::all_of && group.size() < lists.size()) continue;
    if (group != previous_group) next = kind == Kind::all_of ? all_of(group) : any_of(group);
    std::swap(group, previous_group);
    append_edge(result, {cuts[interval], cuts[interval + 1] - 1, next});
  }
  return result;
}

std::vector<Edge> Terms::complement(std::span<const Edge> edges) {
  std::vector<Edge> result;
  char32_t first = 0;
  const auto fill_until = [&](char32_t end) {
    if (first == end) return;
    append_edge(result, {first, std::min<char32_t>(end - 1, 0xD7FF), kAnything});
    append_edge(result, {std::max<char32_t>(first, 0xE000), end - 1, kAnything});
  };
  for (const Edge& edge : edges) {
    fill_until(edge.first);
    append_edge(result, {edge.first, edge.last, negate(edge.next)});
    first = edge.last + 1;
  }
  fill_until(kLastChar + 1);
  return result;
}

std::vector<Edge> Terms::residue_edges(std::span<const int32_t> operands) {
  const int32_t modulus = operands[0];
  const int32_t scale = operands[1];
  const int32_t remainder = operands[2];
  const bool in_fraction = operands[3] != 0;
  if (in_fraction && scale == 0) return {{'0', '0', residue(modulus, 0, remainder, true)}};
  std::vector<Edge> result;
  if (!in_fraction) {
    append_edge(result, {'-', '-', residue(modulus, scale, remainder, false)});
    append_edge(result, {'.', '.', residue(modulus, scale, remainder, true)});
  }
  for (char32_t digit = '0'; digit <= '9'; ++digit) {
    const auto next = static_cast<int32_t>((int64_t{remainder} * 10 + (digit - '0')) % modulus);
    append_edge(result, {digit, digit, residue(modulus, in_fraction ? scale - 1 : scale, next, in_fraction)});
  }
  return result;
}

Term Terms::after(Term term, char32_t c) {
  const auto all = edges(term);
  const auto edge = std::ranges::lower_bound(all, c, {}, &Edge::last);
  return edge != all.end() && edge->first <= c ? edge->next : kNothing;
}

bool Terms::matches(Term term, std::string_view text) {
  while (!text.empty() && term != kNothing && term != kAnything) {
    budget_.spend(1);
    const Utf8Char c = decode_utf8(text);
    term = after(term, c.code_point);
    text.remove_prefix(c.size);
  }
  return is_nullable(term);
}

// A*, guided by the structural lower bounds, to any term whose cost is already known.
Cost Terms::search(Term start) {
  struct Visit {
    Cost spent;
    Term from;
  };
  std::unordered_map<Term, Visit> visits = {{start, {0, start}}};
  // Among equal estimates, the term nearest to a match comes first.
  using Entry = std::tuple<Cost, Cost, Term>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
  queue.emplace(facts_[start].cost, facts_[start].cost, start);
  const auto settle = [&](Term term, Cost cost) {
    facts_[term].cost = cost;
    facts_[term].cost_is_exact = true;
  };
  while (!queue.empty()) {
    const auto [estimate, left, term] = queue.top();
    queue.pop();
    const Cost spent = visits[term].spent;
    if (estimate - left > spent) continue;
    if (facts_[term].cost_is_exact) {
      for (Term on_path = term; on_path != start;) {
        on_path = visits[on_path].from;
        settle(on_path, estimate - visits[on_path].spent);
      }
      return estimate;
    }
    for (const Edge& edge : edges(term)) {
      budget_.spend(4);
      const Cost bound = facts_[edge.next].cost;
      const Visit visit{spent + cheapest_char(edge.first, edge.last), term};
      if (bound == kNever) continue;
      const auto [known, is_new] = visits.try_emplace(edge.next, visit);
      if (!is_new && known->second.spent <= visit.spent) continue;
      known->second = visit;
      queue.emplace(visit.spent + bound, bound, edge.next);
    }
  }
  for (const auto& visited : visits) settle(visited.first, kNever);
  return kNever;
}

Terms::Run Terms::free_run(Term term, const CharSet& alphabet, int longest) {
  constexpr size_t kMostTerms = 256;  // beyond which walking the tokens is no slower
  if (facts_[term].open) return {longest};
  std::vector<Term> seen = {term};
  bool in_step = true;  // whether all runs of one length lead into the same level
  for (size_t level = 0, length = 0; level < seen.size() && std::cmp_less(length, longest); ++length) {
    const size_t end = seen.size();
    bool any_dead = false;
    bool any_live = false;
    for (; level < end; ++level) {
      for_each_successor(edges(seen[level]), alphabet, [&](Term next) {
        const bool dead = is_empty(next);
        (dead ? any_dead : any_live) = true;
        if (dead) return;
        const size_t index = std::ranges::find(seen, next) - seen.begin();
        in_step &= index >= end && !facts_[next].open;
        if (index == seen.size() && !facts_[next].open) seen.push_back(next);
      });
    }
    if (any_dead || seen.size() > kMostTerms) return {static_cast<int>(length), in_step && !any_live};
  }
  return {longest};
}

}  // namespace impasto::grammar

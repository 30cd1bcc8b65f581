#include "grammar/gbnf/rule_syntax.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"

namespace impasto::grammar {
namespace {

using Kind = Expression::Kind;

/// A frame's subject is an expression; its position counts the rounds of a repetition.
class RuleSyntax final : public Syntax {
 public:
  explicit RuleSyntax(Rules rules) : expressions_(std::move(rules.expressions)), root_(rules.root) {
    lexicon.text = std::move(rules.terms);
    const std::vector<int32_t> order = parts_first();
    for (const int32_t id : order) make_regular(id);
    find_costs(order);
    ranks_.assign(expressions_.size(), kUnranked);
    for (const int32_t id : order) find_rank(id, rules);
  }

  std::unique_ptr<Syntax> clone() const override { return std::make_unique<RuleSyntax>(*this); }

  std::vector<Frame> start() override { return {frame_of(root_)}; }

  Alternatives expand(const Frame& frame) override {
    const Expression& expression = expressions_[frame.subject];
    const std::vector<int32_t>& parts = expression.parts;
    Alternatives alternatives;
    if (expression.kind == Kind::choice) {
      for (const int32_t part : parts) alternatives.add({frame_of(part)});
    } else if (expression.kind == Kind::pair) {
      alternatives.add({frame_of(parts[0]), frame_of(parts[1])});
      if (costs_[parts[0]] == 0) alternatives.add({frame_of(parts[1])});
    } else if (frame.position + 1 == expression.most) {
      alternatives.add({frame_of(parts[0])});
    } else if (expression.most > 0) {
      const int32_t rounds =
          std::min(frame.position + 1, expression.most == kUnbounded ? expression.least : kUnbounded);
      alternatives.add({frame_of(parts[0]), {Symbol::rule, frame.subject, rounds}});
    }
    return alternatives;
  }

  Cost cost(const Frame& frame) override {
    const Expression& expression = expressions_[frame.subject];
    const std::vector<int32_t>& parts = expression.parts;
    switch (expression.kind) {
      case Kind::regular: return lexicon.text.shortest(expression.term);
      case Kind::pair: return plus(costs_[parts[0]], costs_[parts[1]]);
      case Kind::repeat: return times(costs_[parts[0]], std::max(expression.least - frame.position, 0));
      case Kind::choice: break;
    }
    return costs_[std::ranges::min(parts, {}, [&](int32_t part) { return costs_[part]; })];
  }

  int rank(const Frame& frame) const override { return ranks_[frame.subject]; }

  size_t bytes_held() const override { return Syntax::bytes_held() + expressions_.size() * sizeof(Expression); }

 private:
  static constexpr int kUnranked = -1;
  static constexpr int kBeingRanked = -2;

  Frame frame_of(int32_t id) const {
    const Expression& expression = expressions_[id];
    return expression.kind == Kind::regular ? Frame{Symbol::text, expression.term} : Frame{Symbol::rule, id};
  }

  /// The expressions that the root reaches, each after its parts except around a cycle.
  std::vector<int32_t> parts_first() const {
    std::vector<int32_t> order;
    std::vector<bool> seen(expressions_.size());
    std::vector<std::pair<int32_t, size_t>> path = {{root_, 0}};
    seen[root_] = true;
    while (!path.empty()) {
      auto& [id, parts_done] = path.back();
      if (parts_done == expressions_[id].parts.size()) {
        order.push_back(id);
        path.pop_back();
      } else if (const int32_t part = expressions_[id].parts[parts_done++]; !seen[part]) {
        seen[part] = true;
        path.emplace_back(part, 0);
      }
    }
    return order;
  }

  void make_regular(int32_t id) {
    Expression& expression = expressions_[id];
    std::vector<Term> parts;
    for (const int32_t part : expression.parts) {
      if (expressions_[part].kind != Kind::regular) return;
      parts.push_back(expressions_[part].term);
    }
    Terms& terms = lexicon.text;
    switch (expression.kind) {
      case Kind::regular: break;
      case Kind::pair: expression = {.term = terms.sequence(parts)}; break;
      case Kind::choice: expression = {.term = terms.any_of(std::move(parts))}; break;
      case Kind::repeat: expression = {.term = terms.repeat(parts[0], expression.least, expression.most)}; break;
    }
  }

  void find_costs(const std::vector<int32_t>& order) {
    costs_.assign(expressions_.size(), kNever);
    for (bool changed = true; std::exchange(changed, false);) {
      for (const int32_t id : order) {
        budget.spend(1 + expressions_[id].parts.size());
        const Cost lowered = cost({Symbol::rule, id});
        changed |= lowered < std::exchange(costs_[id], lowered);
      }
    }
  }

  int find_rank(int32_t id, const Rules& rules) {
    if (ranks_[id] >= 0) return ranks_[id];
    if (ranks_[id] == kBeingRanked) refuse_left_recursion(id, rules);
    const Budget::Level level(budget);
    ranks_[id] = kBeingRanked;
    ranking_.push_back(id);
    int rank = 0;
    for (const int32_t part : expressions_[id].parts) {
      rank = std::max(rank, find_rank(part, rules) + 1);
      if (expressions_[id].kind == Kind::pair && costs_[part] > 0) break;
    }
    ranking_.pop_back();
    return ranks_[id] = rank;
  }

  [[noreturn]] void refuse_left_recursion(int32_t id, const Rules& rules) const {
    const std::span cycle(std::ranges::find(ranking_, id), ranking_.end());
    const auto rule = std::ranges::find_first_of(rules.definitions, cycle, {}, &Rules::Definition::expression);
    rules.source.refuse_at(rule->offset, fmt::format("the rule {} is left-recursive; write a ::= a x | y as a ::= y x*",
                                                     quote(rule->name)));
  }

  std::vector<Expression> expressions_;
  int32_t root_;
  std::vector<Cost> costs_;
  std::vector<int> ranks_;
  std::vector<int32_t> ranking_;
};

}  // namespace

std::unique_ptr<Syntax> rule_syntax(Rules rules) { return std::make_unique<RuleSyntax>(std::move(rules)); }

std::unique_ptr<Syntax> regular_syntax(Terms terms, Term term) {
  return rule_syntax({.source = {"", ""}, .terms = std::move(terms), .expressions = {{.term = term}}});
}

}  // namespace impasto::grammar

#include "decode/gate.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "decode/thinking_budget.hpp"

namespace impasto {
namespace {

void set_bit(std::span<uint32_t> mask, Token token, bool is_allowed) {
  const uint32_t bit = 1U << (token % 32);
  mask[token / 32] = is_allowed ? mask[token / 32] | bit : mask[token / 32] & ~bit;
}

}  // namespace

Gate::Gate(const Task& task, std::vector<Token> stop_tokens, int max_tokens)
    : task_(&task),
      matcher_(task.constraint),
      stop_tokens_(std::move(stop_tokens)),
      left_(max_tokens),
      place_{Phase::document, matcher_->start()},
      mask_((task.model->vocabulary + 31) / 32) {
  if (!task.thinking.end.empty()) {
    place_.phase = leaves_reasoning_open(task.prompt, task.thinking) ? Phase::reasoning : Phase::opening;
  }
  const std::optional<std::vector<Token>> shortest = closing_of(place_);
  if (!shortest) {
    fail(ErrorKind::invalid_argument, "this model's vocabulary cannot spell a text that meets the constraint");
  }
  if (std::ssize(*shortest) > max_tokens) {
    fail(ErrorKind::invalid_argument,
         "the shortest reply that meets the constraint takes {} tokens, but max_tokens and the context leave {}; raise "
         "max_tokens or shorten the prompt",
         shortest->size(), max_tokens);
  }
}

bool Gate::is_stop(Token token) const { return std::ranges::find(stop_tokens_, token) != stop_tokens_.end(); }

std::optional<Gate::Place> Gate::step(Place place, Token token) {
  if (place.phase == Phase::stopped) return std::nullopt;
  if (place.phase == Phase::reasoning) {
    if (is_stop(token)) return std::nullopt;
    return Place{token == task_->thinking.end.front() ? Phase::document : Phase::reasoning, place.state};
  }
  if (place.phase == Phase::opening && token == task_->thinking.start.front())
    return Place{Phase::reasoning, place.state};
  if (is_stop(token)) {
    return matcher_->is_accepting(place.state) ? std::optional(Place{Phase::stopped, place.state}) : std::nullopt;
  }
  const grammar::State next = matcher_->step(place.state, token);
  if (next != grammar::kDead) return Place{Phase::document, next};
  // A model with no stop token stops by going on past the end of its document.
  if (stop_tokens_.empty() && matcher_->is_accepting(place.state)) return Place{Phase::stopped, place.state};
  return std::nullopt;
}

Gate::Place Gate::walk(std::span<const Token> ahead) {
  Place place = place_;
  for (const Token token : ahead) place = step(place, token).value();
  return place;
}

std::optional<std::vector<Token>> Gate::closing_of(Place place) {
  std::optional<std::vector<Token>> tokens = matcher_->closing(place.state);
  if (tokens && place.phase == Phase::reasoning) tokens->insert(tokens->begin(), task_->thinking.end.front());
  return tokens;
}

bool Gate::can_close(Place place, int tokens_left) {
  if (matcher_->closing_bound(place.state) < tokens_left) return true;
  const std::optional<std::vector<Token>> tokens = closing_of(place);
  return tokens && std::ssize(*tokens) <= tokens_left;
}

bool Gate::pass(Token token) {
  const std::optional<Place> next = step(place_, token);
  if (!next || !can_close(*next, left_ - 1)) return false;
  place_ = *next;
  --left_;
  return true;
}

std::vector<Token> Gate::closing(std::span<const Token> ahead) {
  std::optional<std::vector<Token>> tokens = closing_of(walk(ahead));
  if (!tokens)
    fail(ErrorKind::unsupported, "this model's vocabulary lacks a byte that the document needs to be closed");
  return std::move(*tokens);
}

std::vector<Token> Gate::forced() {
  return place_.phase == Phase::document ? matcher_->forced(place_.state) : std::vector<Token>{};
}

std::optional<int> Gate::find_conflict(std::span<const Token> guess) {
  Place place = place_;
  for (int index = 0; index < std::min<int>(left_, guess.size()) && place.phase != Phase::stopped; ++index) {
    const std::optional<Place> next = step(place, guess[index]);
    if (!next) return index;
    place = *next;
  }
  return std::nullopt;
}

std::span<const uint32_t> Gate::mask(std::span<const Token> ahead) {
  const Place place = walk(ahead);
  const bool is_reasoning = place.phase == Phase::reasoning;
  if (is_reasoning) {
    std::ranges::fill(mask_, ~0U);
  } else {
    matcher_->fill_mask(place.state, mask_);
  }
  if (place.phase == Phase::opening) set_bit(mask_, task_->thinking.start.front(), true);
  for (const Token stop : stop_tokens_) set_bit(mask_, stop, !is_reasoning && matcher_->is_accepting(place.state));
  return mask_;
}

RowSummary Gate::repair(std::span<const Token> ahead, const Answers& answers, int query) {
  const RowSummary summary = answers.redrawer->redraw(query, mask(ahead));
  if (!std::isnan(summary.entropy)) return summary;

  // The request has banned every legal token. The constraint comes first.
  const std::vector<Token> rest = closing(ahead);
  if (!rest.empty()) return RowSummary::certain(rest.front());
  return stop_tokens_.empty() ? answers.summaries[query] : RowSummary::certain(stop_tokens_.front());
}

}  // namespace impasto

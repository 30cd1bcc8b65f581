#include "decode/scripted_model.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace impasto::test {

RowSummary answer(Token token, float probability, float entropy) {
  return {.argmax = {token, probability}, .draw = {token, probability}, .entropy = entropy};
}

ScriptedModel::ScriptedModel(std::string_view config, std::string_view generation_config)
    : facts{.vocabulary = kVocabulary,
            .context = 1 << 16,
            .config = Config::parse(config, "config.json"),
            .generation_config = Config::parse(generation_config, "generation_config.json"),
            .mask_token = kMask},
      task{.model = &facts, .prompt = {10, 11, 12}} {}

SeenSpan ScriptedModel::take(const Span& span) {
  if (span.tokens.empty() || span.start > std::ssize(cache)) throw std::logic_error("a span is empty or leaves a gap");
  if (!span.carry.empty() && span.carry.size() != span.tokens.size()) throw std::logic_error("a row has no carry");
  if (!std::ranges::is_sorted(span.queries, {}, &Query::row)) throw std::logic_error("queries are out of order");
  cache.resize(span.start);
  SeenSpan seen{.start = span.start,
                .tokens = {span.tokens.begin(), span.tokens.end()},
                .blocks = span.blocks,
                .keep = span.keep,
                .carry = {span.carry.begin(), span.carry.end()},
                .features = {span.features.begin(), span.features.end()},
                .context = cache};
  for (Query query : span.queries) {
    if (query.row < 0 || query.row >= span.size()) throw std::logic_error("a query is outside its span");
    seen.adjustments.emplace_back(query.sampling.adjustments.begin(), query.sampling.adjustments.end());
    query.sampling.adjustments = {};
    seen.queries.push_back(query);
  }
  if (span.keep) cache.insert(cache.end(), span.tokens.begin(), span.tokens.end());
  return seen;
}

std::vector<Token> ScriptedModel::run(DecoderKind decoder, const std::function<RowSummary(const Question&)>& script) {
  constexpr size_t kMostSteps = 20'000;
  reply.emplace(task, stop_tokens, task.options.max_tokens, *this);
  steps.clear();
  drafts.clear();
  block_ends.clear();
  cache.clear();

  const std::unique_ptr<Decoder> writer = make_decoder(decoder, task, *reply);
  for (int step = 0; !reply->finished();) {
    if (steps.size() == kMostSteps) throw std::logic_error("the decoder does not finish");
    if (between_steps && !steps.empty()) between_steps();
    std::vector<Span> spans;
    writer->plan(spans);
    std::vector<RowSummary> summaries;
    std::vector<SeenSpan>& seen = steps.emplace_back();
    seen.reserve(spans.size());
    questions_.clear();
    for (const Span& span : spans) {
      seen.push_back(take(span));
      for (const Query& query : span.queries) {
        questions_.push_back(
            {seen.back(), query.row, span.start + query.row - task.prompt_size(), step, query.sampling});
        summaries.push_back(script(questions_.back()));
      }
    }
    if (!summaries.empty()) ++step;
    writer->absorb({.summaries = summaries, .redrawer = this});
  }
  return reply->tokens();
}

RowSummary ScriptedModel::redraw(int query, std::span<const uint32_t> allowed) {
  std::vector<Token> tokens;
  for (Token token = 0; token < facts.vocabulary; ++token) {
    if ((allowed[token / 32] >> (token % 32) & 1U) != 0) tokens.push_back(token);
  }
  const Question& question = questions_.at(query);
  const auto is_banned = [&](Token token) {
    return std::ranges::any_of(question.sampling.adjustments, [&](const Adjustment& change) {
      return change.token == token && std::isinf(change.bias);
    });
  };
  std::erase_if(tokens, is_banned);
  if (tokens.empty()) return answer(0, 0, std::nanf(""));
  return answer(second_choice ? second_choice(question, tokens) : tokens.front());
}

RowSummary ScriptedModel::replace(int /*query*/, std::span<const float> logits) {
  return answer(static_cast<Token>(std::ranges::max_element(logits) - logits.begin()));
}

std::vector<SeenSpan> ScriptedModel::queried_spans() const {
  std::vector<SeenSpan> spans;
  for (const auto& step : steps) {
    std::ranges::copy_if(step, std::back_inserter(spans), [](const SeenSpan& span) { return !span.queries.empty(); });
  }
  return spans;
}

bool ScriptedModel::on_token(Token token, bool /*is_stop*/, const RowSummary& /*source*/,
                             std::span<const float> /*logits*/) {
  return token == stop_string_ends_at;
}

void ScriptedModel::on_draft(std::span<const DraftPosition> positions, int step, int total_steps) {
  drafts.push_back({{positions.begin(), positions.end()}, step, total_steps});
}

void ScriptedModel::on_block_end() { block_ends.push_back(reply->size()); }

}  // namespace impasto::test

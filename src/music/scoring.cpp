// How well codes fit their conditions: how readily the planner, asked to understand them, would write those.

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "music/modes.hpp"
#include "music/phases.hpp"
#include "music/prompts.hpp"
#include "music/strings.hpp"

namespace impasto::music {
namespace {

/// Means over a target's tokens.
struct Fit {
  double logprob = 0;
  double rank_score = 0;
};

Fit measure(const LoadedPlanner& planner, const std::string& prompt, const std::string& target) {
  constexpr int kRanks = 10;
  const Prompts start{planner.tokens.encode(prompt)};
  const std::vector<Token> tokens = planner.tokens.encode(prompt + target);
  const auto first = static_cast<int>(start.conditional.size());
  const int count = static_cast<int>(tokens.size()) - first;
  require_room(planner.model, start, count, "text to score");

  Fit fit;
  planner.model.score(tokens, first, [&](int position, std::span<const float> logprobs) {
    const float logprob = logprobs[tokens[position]];
    const auto likelier = std::ranges::count_if(logprobs, [&](float other) { return other > logprob; });
    fit.logprob += static_cast<double>(logprob) / count;
    fit.rank_score += std::max(0.0, 1 - static_cast<double>(likelier) / kRanks) / count;
  });
  return fit;
}

/// How much likelier the codes make a text, squashed to lie between 0 and 1.
double information(const LoadedPlanner& planner, const std::string& prompt, const std::string& target) {
  constexpr double kScale = 0.1;
  const double baseline = measure(planner, build_understand_prompt(kNoInput), target).logprob;
  return 1 / (1 + std::exp((baseline - measure(planner, prompt, target).logprob) / kScale));
}

double weighted_total(const std::vector<Score::Part>& parts) {
  const auto is_text = [](const Score::Part& part) { return part.name == "caption" || part.name == "lyrics"; };
  const auto others = static_cast<double>(std::ssize(parts) - std::ranges::count_if(parts, is_text));
  double sum = 0;
  double weights = 0;
  for (const Score::Part& part : parts) {
    const double text_weight = part.name == "caption" ? 0.5 : 0.3;
    const double weight = is_text(part) ? text_weight : 0.2 / others;
    sum += weight * part.value;
    weights += weight;
  }
  return sum / weights;
}

}  // namespace

Score score_codes(const LoadedPlanner& planner, const Request& request) {
  constexpr std::string_view kTask = "Scoring the codes";
  const std::string prompt = build_prompt(Mode::score, request);
  Metadata conditions = given_metadata(request);
  conditions.caption = request.caption;

  Score score;
  const auto report = [&] {
    if (request.progress) request.progress({kTask, score.parts.size() * kWholeCall / (kFields.size() + 1), kWholeCall});
  };
  for (const Field& field : kFields) {
    if (is_blank(conditions.*field.member)) continue;
    report();
    const std::string target = fmt::format("{}\n{}\n{}\n", kThink, to_yaml(field, conditions.*field.member), kThinkEnd);
    score.parts.push_back({std::string(field.name), field == kCaption ? information(planner, prompt, target)
                                                                      : measure(planner, prompt, target).rank_score});
  }
  if (!is_blank(request.lyrics)) {
    report();
    const std::string target = fmt::format("{}\n{}\n# Lyric\n{}\n", kThink, kThinkEnd, request.lyrics);
    score.parts.push_back({"lyrics", information(planner, prompt, target)});
  }
  score.total = weighted_total(score.parts);
  report_end(request, kTask);
  return score;
}

}  // namespace impasto::music

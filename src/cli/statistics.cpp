#include "cli/statistics.hpp"

#include <algorithm>
#include <iterator>

#include <fmt/core.h>

namespace impasto::cli {
namespace {

std::string describe(const SpeculationStatistics& speculation) {
  if (speculation.rounds == 0) return "Speculative decoding: no rounds, as no draft promised to save time\n";
  const double rounds = speculation.rounds;
  return fmt::format(
      "Speculative decoding: {:.2f} accepted tokens/round ({:.2f} accepted drafts/round, {:.1f}% of drafted, avg draft "
      "{:.2f}) over {} rounds\n",
      speculation.accepted / rounds + 1, speculation.accepted / rounds,
      100.0 * speculation.accepted / std::max(speculation.drafted, 1), speculation.drafted / rounds,
      speculation.rounds);
}

}  // namespace

std::string statistics(const GenerationResult& result) {
  std::string lines = result.text.empty() ? "No text generated for this prompt\n" : "";
  const auto out = std::back_inserter(lines);
  fmt::format_to(out, "Prompt: {} tokens, {:.3f} tokens-per-sec\n", result.prompt_tokens, result.prompt_tps);
  if (result.cached_tokens > 0) fmt::format_to(out, "Cached: {} of those tokens\n", result.cached_tokens);
  fmt::format_to(out, "Generation: {} tokens, {:.3f} tokens-per-sec\n", result.generation_tokens,
                 result.generation_tps);
  if (const auto& diffusion = result.diffusion) {
    fmt::format_to(out, "Diffusion: {} steps, {:.2f} tokens per step, {:.3f} work tokens-per-sec\n",
                   diffusion->denoising_steps, diffusion->tokens_per_forward, diffusion->work_tps);
  }
  if (const auto& rolling = result.rolling) {
    fmt::format_to(out, "Rolling: {:.2f} tokens per commit, {} jumps, ended by {}\n", rolling->average_commit_len,
                   rolling->jump_count, rolling->stop_reason.empty() ? "Ctrl-C" : rolling->stop_reason);
  }
  if (const auto& constraint = result.constraint) {
    fmt::format_to(out, "Constraint: {} repairs, {} extra steps\n", constraint->repairs, constraint->extra_steps);
  }
  fmt::format_to(out, "Peak memory: {:.3f} GB\n", result.peak_memory);
  return result.speculation ? lines + describe(*result.speculation) : lines;
}

}  // namespace impasto::cli

#include "impasto/result.hpp"

#include <algorithm>
#include <iterator>

#include <nlohmann/json.hpp>

#include "core/json.hpp"
#include "impasto/benchmark.hpp"

namespace impasto {

std::string_view name_of(FinishReason reason) {
  switch (reason) {
    case FinishReason::stop: return "stop";
    case FinishReason::length: return "length";
    case FinishReason::cancelled: return "cancelled";
  }
  return {};
}

void GenerationResult::append(GenerationResult next) {
  text += next.text;
  token_ids.insert(token_ids.end(), next.token_ids.begin(), next.token_ids.end());
  std::ranges::move(next.token_logprobs, std::back_inserter(token_logprobs));
  if (next.token_ids.empty()) next.logprobs = std::move(logprobs);
  next.text = std::move(text);
  next.token_ids = std::move(token_ids);
  next.token_logprobs = std::move(token_logprobs);
  *this = std::move(next);
}

std::string GenerationResult::to_json() const {
  Json json;
  json["text"] = text;
  json["token"] = token ? Json(*token) : Json();
  json["token_ids"] = token_ids;
  json["logprobs"] = logprobs.empty() ? Json() : Json(logprobs);
  for (const TokenLogprobs& each : token_logprobs) {
    Json top = Json::array();
    for (const Logprob& other : each.top) top.push_back({{"token", other.token}, {"logprob", other.logprob}});
    json["token_logprobs"].push_back({{"token", each.token}, {"logprob", each.logprob}, {"top", std::move(top)}});
  }
  json["seed"] = seed;
  json["prompt_tokens"] = prompt_tokens;
  json["cached_tokens"] = cached_tokens;
  json["generation_tokens"] = generation_tokens;
  json["total_tokens"] = total_tokens;
  json["prompt_tps"] = prompt_tps;
  json["generation_tps"] = generation_tps;
  json["peak_memory"] = peak_memory;
  json["finish_reason"] = finish_reason ? Json(name_of(*finish_reason)) : Json();

  const DiffusionStatistics totals = diffusion.value_or(DiffusionStatistics{});
  json["diffusion_canvas_tokens"] = totals.canvas_tokens;
  json["diffusion_denoising_steps"] = totals.denoising_steps;
  json["diffusion_work_tokens"] = totals.work_tokens;
  json["diffusion_canvas_tps"] = totals.canvas_tps;
  json["diffusion_work_tps"] = totals.work_tps;
  json["diffusion_canvas_index"] = totals.canvas_index;
  json["diffusion_block_complete"] = block_complete;
  json["is_draft"] = draft.has_value();
  json["draft_text"] = draft ? draft->text : "";
  json["diffusion_step"] = draft ? draft->step : 0;
  json["diffusion_total_steps"] = draft ? draft->total_steps : 0;
  if (diffusion) json["tokens_per_forward"] = totals.tokens_per_forward;
  if (constraint) {
    json["repairs"] = constraint->repairs;
    json["extra_steps"] = constraint->extra_steps;
  }
  if (speculation) {
    json["speculation_rounds"] = speculation->rounds;
    json["drafted_tokens"] = speculation->drafted;
    json["accepted_tokens"] = speculation->accepted;
    json["plain_steps"] = speculation->plain_steps;
  }
  if (media) {
    json["encoded_media"] = media->encoded;
    json["reused_media"] = media->reused;
  }
  if (rolling) {
    json["jump_count"] = rolling->jump_count;
    json["average_commit_len"] = rolling->average_commit_len;
    json["stop_reason"] = rolling->stop_reason;
    json["prefill_seconds"] = rolling->prefill_seconds;
    json["first_denoise_seconds"] = rolling->first_denoise_seconds;
    json["generate_seconds"] = rolling->generate_seconds;
    json["heavy_denoise_per_second"] = rolling->heavy_denoise_per_second;
    json["steady_heavy_denoise_per_second"] = rolling->steady_heavy_denoise_per_second;
  }
  return json.dump();
}

std::string BenchmarkResult::to_json() const {
  Json json;
  json["model_type"] = model.model_type;
  json["decoder"] = name_of(decoder);
  json["device"] = model.device;
  json["dtype"] = model.dtype;
  json["weight_format"] = model.weight_format;
  json["random_weights"] = random_weights;
  json["prefill_tps"] = prefill_tps;
  json["decode_tps"] = decode_tps;
  json["step_ms"] = step_seconds * 1e3;
  json["step_rows"] = step_rows;
  json["experts_touched"] = experts_touched;
  json["step_bytes"] = step_bytes;
  json["read_bandwidth"] = read_bandwidth;
  json["bandwidth_share"] = bandwidth_share;
  json["weight_bytes"] = model.weight_bytes;
  json["kv_bytes"] = kv_bytes;
  json["peak_memory"] = peak_memory;
  for (const PhaseTime& phase : phases) {
    json["phases"][phase.name]["ms"] = phase.seconds * 1e3;
    json["phases"][phase.name]["bytes"] = phase.bytes;
  }
  return json.dump();
}

}  // namespace impasto

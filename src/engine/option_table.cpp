#include "engine/option_table.hpp"

#include "backend/sampling.hpp"

namespace impasto {
namespace {

using enum DecoderKind;
using Options = GenerationOptions;

constexpr double kMostPenalty = 1e6;

// clang-format off
std::vector<OptionRow> general_options() {
  return {
      {.name = "decoder", .member = &Options::decoder,
       .help = "How to write, where the model allows a choice",
       .choices = {"autoregressive", "block", "masked", "rolling"}, .fallback = "the model's"},
      {.name = "generation_mode", .member = &Options::generation_mode,
       .help = "Chooses the decoder as mlx-vlm does; linear_speculative lets Nemotron draft for itself",
       .choices = {"ar", "diffusion", "dlm", "linear_speculative", "linear_spec"}, .fallback = "the model's"},
      {.name = "max_tokens", .member = &Options::max_tokens,
       .help = "The most tokens to write. 0 only reads the prompt; in block diffusion it takes the checkpoint's "
               "limit",
       .aliases = {"max_new_tokens"}},
      {.name = "seed", .member = &Options::seed,
       .help = "Fixes every random draw",
       .fallback = "random"},
      {.name = "prefill_step_size", .member = &Options::prefill_step_size,
       .help = "The most prompt tokens in one pass; the CPU takes at most 512",
       .least = 1},
      {.name = "temperature", .member = &Options::temperature,
       .help = "Of the draw; 0 takes the likeliest token",
       .most = 1e6, .fallback = "0; SDAR: 1; rolling: the model's"},
      {.name = "top_k", .member = &Options::top_k, .decoders = {autoregressive, masked},
       .help = "Draws from only this many tokens; 0 is off"},
      {.name = "top_p", .member = &Options::top_p, .decoders = {autoregressive, masked},
       .help = "Draws from only this much probability; 0 and 1 are off",
       .most = 1, .neutral = 0},
      {.name = "min_p", .member = &Options::min_p, .decoders = {autoregressive},
       .help = "Drops tokens below this share of the best one's probability",
       .most = 1},
      {.name = "logit_bias", .member = &Options::logit_bias,
       .help = "A JSON object that maps token ids to what is added to their logits"},
      {.name = "repetition_penalty", .member = &Options::repetition_penalty, .decoders = {autoregressive},
       .help = "Divides the positive logits of recent tokens and multiplies the negative ones; 0 and 1 are off",
       .most = kMostPenalty, .neutral = 1},
      {.name = "repetition_context_size", .member = &Options::repetition_context_size, .decoders = {autoregressive},
       .help = "How many tokens of prompt and reply that penalty looks at; 0 is all"},
      {.name = "presence_penalty", .member = &Options::presence_penalty, .decoders = {autoregressive},
       .help = "Taken once from the logits of recent tokens",
       .least = -kMostPenalty, .most = kMostPenalty},
      {.name = "presence_context_size", .member = &Options::presence_context_size, .decoders = {autoregressive},
       .help = "That penalty's window; 0 is all"},
      {.name = "frequency_penalty", .member = &Options::frequency_penalty, .decoders = {autoregressive},
       .help = "Taken from a token's logit for each recent use",
       .least = -kMostPenalty, .most = kMostPenalty},
      {.name = "frequency_context_size", .member = &Options::frequency_context_size, .decoders = {autoregressive},
       .help = "That penalty's window; 0 is all"},
      {.name = "logprobs", .member = &Options::logprobs, .decoders = {autoregressive},
       .help = "Gives each token's log-probabilities over the vocabulary"},
      {.name = "top_logprobs", .member = &Options::top_logprobs,
       .help = "Gives each token's own log-probability, and this many of the likeliest tokens with theirs",
       .most = kMostTopTokens},
      {.name = "cfg_scale", .member = &Options::cfg_scale, .decoders = {autoregressive, masked},
       .help = "Classifier-free guidance: how far to go from the unconditional logits towards and past the prompt's; 1 "
               "is off",
       .most = 100},
      {.name = "negative_prompt", .member = &Options::negative_prompt, .decoders = {autoregressive, masked},
       .help = "What guidance steers away from",
       .fallback = "the prompt's last token; masked: all masks"},
      {.name = "eos_tokens", .member = &Options::eos_tokens,
       .help = "More tokens that end the reply; a longer text acts as a stop string"},
      {.name = "stop", .member = &Options::stop,
       .help = "Texts that end the reply, and are left out of it"},
      {.name = "ignore_eos", .member = &Options::ignore_eos,
       .help = "Writes on past the model's own stop tokens"},
      {.name = "skip_special_tokens", .member = &Options::skip_special_tokens,
       .help = "Leaves special tokens out of the text, except those that mark thoughts and tool calls"},
      {.name = "enable_thinking", .member = &Options::enable_thinking,
       .help = "Lets the chat template turn reasoning on"},
      {.name = "thinking_budget", .member = &Options::thinking_budget, .decoders = {autoregressive},
       .help = "Closes the reasoning once it exceeds this many tokens; needs enable_thinking"},
      {.name = "thinking_start_token", .member = &Options::thinking_start_token,
       .help = "What opens the reasoning",
       .fallback = "<think>, or Gemma 4's"},
      {.name = "thinking_end_token", .member = &Options::thinking_end_token,
       .help = "What closes it",
       .fallback = "</think>, or Gemma 4's"},
  };
}

std::vector<OptionRow> constraint_options() {
  return {
      {.name = "json_schema", .member = &Options::json_schema,
       .help = "Holds the reply to a JSON Schema; the flag takes a file or the schema itself"},
      {.name = "any_key_order", .member = &Options::any_key_order,
       .help = "Lets an object's keys come in any order, and not only in the schema's"},
      {.name = "regex", .member = &Options::regex,
       .help = "Holds the whole reply to a regular expression"},
      {.name = "choice", .member = &Options::choice,
       .help = "Makes the reply one of these texts"},
      {.name = "grammar", .member = &Options::grammar,
       .help = "Holds the reply to a grammar in llama.cpp's GBNF; the flag takes a file or the rules themselves"},
  };
}

std::vector<OptionRow> diffusion_options() {
  return {
      {.name = "template", .member = &Options::reply_template, .decoders = {block, masked, rolling},
       .help = "The reply with holes to fill in; {{8}} is a hole of 8 tokens"},
      {.name = "max_denoising_steps", .member = &Options::max_denoising_steps, .decoders = {block, masked, rolling},
       .help = "The most steps for each canvas or block; rolling, MDLM, BD3LM and Dream: for the whole reply",
       .least = 1, .fallback = "the model's", .aliases = {"steps"}},
      {.name = "threshold", .member = &Options::threshold, .decoders = {block, masked, rolling},
       .help = "The probability above which positions are settled in parallel; in block diffusion it selects "
               "confidence-threshold",
       .most = 1, .fallback = "the model's, or 0.9", .aliases = {"diffusion_threshold"}},
      {.name = "block_length", .member = &Options::block_length, .decoders = {block, masked, rolling},
       .help = "The size of a block, or the cap on a canvas",
       .least = 1, .fallback = "the model's"},
      {.name = "diffusion_show_unmasking", .member = &Options::diffusion_show_unmasking,
       .decoders = {block, masked, rolling},
       .help = "Sends drafts of the canvas; on a terminal the command line does so by itself"},
      {.name = "diffusion_unmasking_interval", .member = &Options::diffusion_unmasking_interval,
       .decoders = {block, masked, rolling},
       .help = "Steps from one draft to the next",
       .least = 1},
      {.name = "diffusion_unmasking_width", .member = &Options::diffusion_unmasking_width,
       .decoders = {block, masked, rolling},
       .help = "The most columns of the live view; 0 is the terminal's"},
      {.name = "diffusion_sampler", .member = &Options::diffusion_sampler, .decoders = {block},
       .help = "Which positions a step keeps",
       .choices = {"entropy-bound", "confidence-threshold"}, .fallback = "entropy-bound"},
      {.name = "diffusion_full_canvas", .member = &Options::diffusion_full_canvas, .decoders = {block},
       .help = "Never shortens the canvas"},
      {.name = "diffusion_min_canvas_length", .member = &Options::diffusion_min_canvas_length, .decoders = {block},
       .help = "The shortest canvas, when few tokens are left",
       .least = 1},
      {.name = "diffusion_max_canvas_length", .member = &Options::diffusion_max_canvas_length,
       .decoders = {block, rolling},
       .help = "The longest canvas",
       .least = 1, .fallback = "the model's"},
      {.name = "decoder_input_ids", .member = &Options::decoder_input_ids, .decoders = {block},
       .help = "Token ids to start from, in place of noise"},
      {.name = "diffusion_static_cache", .member = &Options::diffusion_static_cache, .decoders = {block},
       .help = "For mlx-vlm's commands: the cache's pages never move, with or without it"},
      {.name = "diffusion_compile", .member = &Options::diffusion_compile, .decoders = {block},
       .help = "For mlx-vlm's commands: a GPU replays steps as graphs, with or without it"},
  };
}

std::vector<OptionRow> masked_options() {
  return {
      {.name = "masked_loop", .member = &Options::masked_loop, .decoders = {masked, rolling},
       .help = "How a dLLM Qwen or a LLaDA2 checkpoint was trained, which its config does not say",
       .choices = {"bd3lm", "mdlm", "llada2.0", "llada2.1"}, .fallback = "from the model's name"},
      {.name = "num_to_transfer", .member = &Options::num_to_transfer, .decoders = {masked},
       .help = "The fewest masks that a step fills; with the fixed sampler, the most",
       .least = 1, .neutral = 1, .fallback = "1"},
      {.name = "max_transfer_per_step", .member = &Options::max_transfer_per_step, .decoders = {masked},
       .help = "The most masks that a step fills, unless it is a block's last",
       .least = 1, .fallback = "no limit"},
      {.name = "min_threshold", .member = &Options::min_threshold, .decoders = {masked},
       .help = "What the threshold falls to over a block's steps; with confidence_threshold_bound, the least "
               "probability",
       .most = 1, .fallback = "the threshold; Nemotron: 0.45"},
      {.name = "editing_threshold", .member = &Options::editing_threshold, .decoders = {masked},
       .help = "The probability above which LLaDA2 replaces a token that it has filled in; 1 is off",
       .most = 1, .neutral = 1, .fallback = "LLaDA2.0: off; LLaDA2.1: 0.9"},
      {.name = "max_post_steps", .member = &Options::max_post_steps, .decoders = {masked},
       .help = "The most passes that edit a full block",
       .fallback = "16"},
      {.name = "stability_steps", .member = &Options::stability_steps, .decoders = {masked},
       .help = "How many of those passes in a row must change nothing",
       .fallback = "LLaDA2.0: 2; LLaDA2.1: 1"},
      {.name = "sampler", .member = &Options::sampler, .decoders = {masked},
       .help = "Which masks a step of Nemotron fills",
       .choices = {"native", "fixed", "confidence_threshold_ref", "confidence_threshold_bound", "cumulative_error"},
       .fallback = "native"},
      {.name = "sampling_scaling_factor", .member = &Options::sampling_scaling_factor, .decoders = {masked},
       .help = "The f in those samplers' bar for the mask of rank r, 1 - f / (r + 2)",
       .fallback = "ref: 1; bound: 2"},
      {.name = "ar_weight", .member = &Options::ar_weight, .decoders = {masked},
       .help = "The share of a causal pass in Nemotron's predictions",
       .most = 1},
      {.name = "alg", .member = &Options::alg, .decoders = {masked},
       .help = "The order in which Dream fills masks",
       .choices = {"origin", "maskgit_plus", "topk_margin", "entropy"}, .fallback = "origin"},
  };
}

std::vector<OptionRow> cache_options() {
  return {
      {.name = "no_prefix_cache", .member = &Options::no_prefix_cache,
       .help = "Neither reads from the prefix cache nor adds to it"},
      {.name = "apc_tenant", .member = &Options::apc_tenant,
       .help = "Shares cached prefixes only with requests of the same tenant",
       .aliases = {"cache_salt"}},
      {.name = "max_kv_size", .member = &Options::max_kv_size, .decoders = {autoregressive},
       .help = "A token sees only the first 4 positions and the latest, this many in all",
       .least = 5, .fallback = "no limit"},
      {.name = "kv_bits", .member = &Options::kv_bits,
       .help = "Quantizes the keys and values of layers with no window; a fraction selects turboquant",
       .least = 1, .most = 8, .fallback = "off"},
      {.name = "kv_quant_scheme", .member = &Options::kv_quant_scheme,
       .help = "How kv_bits quantizes",
       .choices = {"uniform", "turboquant"}, .fallback = "uniform"},
      {.name = "kv_group_size", .member = &Options::kv_group_size,
       .help = "How many values share a scale, in the uniform scheme",
       .least = 1},
      {.name = "quantized_kv_start", .member = &Options::quantized_kv_start,
       .help = "The length at which the whole cache is quantized"},
  };
}

std::vector<OptionRow> draft_options() {
  return {
      {.name = "draft_kind", .member = &Options::draft_kind, .decoders = {autoregressive},
       .help = "How to draft; lookup copies from the prompt and needs no drafter, and none leaves a drafter idle",
       .choices = {"dflash", "eagle3", "mtp", "model", "lookup", "none"}, .fallback = "the drafter's"},
      {.name = "draft_block_size", .member = &Options::draft_block_size, .decoders = {autoregressive},
       .help = "The most drafts in a round, plus one",
       .least = 2, .most = 64, .fallback = "the drafter's"},
      {.name = "draft_always", .member = &Options::draft_always, .decoders = {autoregressive},
       .help = "Drafts a whole block in every round, even while that loses time"},
  };
}

std::vector<OptionRow> media_options() {
  return {
      {.name = "resize_shape", .member = &Options::resize_shape,
       .help = "A width and a height, or one number for both, into which each picture is fitted first"},
      {.name = "fps", .member = &Options::fps,
       .help = "How many frames to take from each second of a video",
       .least = 0.001, .most = 1000},
      {.name = "min_pixels", .member = &Options::min_pixels,
       .help = "Qwen-VL enlarges a picture to this area",
       .least = 1, .fallback = "the model's"},
      {.name = "max_pixels", .member = &Options::max_pixels,
       .help = "Qwen-VL shrinks a picture or a frame to this area",
       .least = 1, .fallback = "the model's"},
      {.name = "max_soft_tokens", .member = &Options::max_soft_tokens,
       .help = "The most tokens of a picture in Gemma 4: 70, 140, 280, 560 or 1120",
       .least = 1, .fallback = "the model's"},
      {.name = "do_image_splitting", .member = &Options::do_image_splitting,
       .help = "Whether SmolVLM also reads a picture tile by tile: true or false",
       .fallback = "the model's"},
  };
}
// clang-format on

}  // namespace

const std::vector<OptionRow>& option_table() {
  static const std::vector<OptionRow> kTable = [] {
    std::vector<OptionRow> table;
    for (const auto& part : {general_options(), constraint_options(), diffusion_options(), masked_options(),
                             cache_options(), draft_options(), media_options()})
      table.insert(table.end(), part.begin(), part.end());
    return table;
  }();
  return kTable;
}

}  // namespace impasto

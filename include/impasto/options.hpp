#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "impasto/tools.hpp"
#include "impasto/types.hpp"

namespace impasto {

/// The ways in which a model can write.
enum class DecoderKind : uint8_t {
  autoregressive,  ///< Token by token.
  block,           ///< A canvas of random tokens is denoised, then the next one.
  masked,          ///< Blocks of mask tokens are filled in.
  rolling,         ///< One canvas slides along, and commits its confident front.
};

std::string_view name_of(DecoderKind decoder);

/// docs/options.md describes each field. An absent value or an empty name takes the checkpoint's default.
/// An option that the decoder has no use for is refused, unless it has its default or neutral value.
struct GenerationOptions {
  std::string decoder;
  int max_tokens = 2048;
  std::optional<uint64_t> seed;
  int prefill_step_size = 2048;

  std::optional<float> temperature;
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  std::map<Token, float> logit_bias;
  float repetition_penalty = 0;
  int repetition_context_size = 20;
  float presence_penalty = 0;
  int presence_context_size = 20;
  float frequency_penalty = 0;
  int frequency_context_size = 20;
  bool logprobs = false;
  std::optional<int> top_logprobs;
  float cfg_scale = 1;
  std::optional<std::string> negative_prompt;

  std::vector<std::string> eos_tokens;
  std::vector<std::string> stop;
  bool ignore_eos = false;
  bool skip_special_tokens = false;
  bool enable_thinking = false;
  std::optional<int> thinking_budget;
  std::string thinking_start_token;
  std::string thinking_end_token;

  std::optional<std::string> json_schema;
  bool any_key_order = false;
  std::optional<std::string> regex;
  std::vector<std::string> choice;
  std::optional<std::string> grammar;
  std::optional<ToolCalling> tool_calling;  ///< It has no flag and no JSON key.

  std::string reply_template;
  std::optional<int> max_denoising_steps;
  std::optional<float> threshold;
  bool diffusion_show_unmasking = false;
  int diffusion_unmasking_interval = 1;
  int diffusion_unmasking_width = 0;

  std::string diffusion_sampler;
  bool diffusion_full_canvas = false;
  int diffusion_min_canvas_length = 64;
  std::optional<int> diffusion_max_canvas_length;
  std::vector<Token> decoder_input_ids;
  bool diffusion_static_cache = false;
  bool diffusion_compile = false;
  std::optional<int> block_length;

  std::string generation_mode;
  std::string masked_loop;
  std::optional<int> num_to_transfer;
  std::optional<int> max_transfer_per_step;
  std::optional<float> min_threshold;
  std::optional<float> editing_threshold;
  std::optional<int> max_post_steps;
  std::optional<int> stability_steps;
  std::string sampler;
  std::optional<float> sampling_scaling_factor;
  float ar_weight = 0;
  std::string alg;

  bool no_prefix_cache = false;
  std::string apc_tenant;
  std::optional<int> max_kv_size;
  std::optional<float> kv_bits;
  std::string kv_quant_scheme;
  int kv_group_size = 64;
  int quantized_kv_start = 5000;

  std::string draft_kind;
  std::optional<int> draft_block_size;
  bool draft_always = false;

  std::vector<int> resize_shape;
  float fps = 2;
  std::optional<int> min_pixels;
  std::optional<int> max_pixels;
  std::optional<int> max_soft_tokens;
  std::optional<bool> do_image_splitting;
};

/// One row of the table from which the command line's flags, the JSON keys and the reference page are made.
struct OptionInfo {
  enum class Arity : uint8_t { none, one, many };

  std::string name;                  ///< As a JSON key; a flag has dashes for its underscores.
  std::vector<std::string> aliases;  ///< What other engines call it.
  Arity arity;                       ///< How many words follow the flag.
  std::string value;                 ///< What those words are: "N", "TEXT", "a|b".
  std::string fallback;              ///< The default, for people.
  std::vector<DecoderKind> decoders;
  std::string help;
};

std::vector<OptionInfo> describe_options();

/// Refuses a value that no model could take. A request is checked anyway; this lets a caller learn of it before
/// loading.
void check_option_values(const GenerationOptions& options);

/// Sets one option from the words that follow its flag.
void set_option(GenerationOptions& options, std::string_view name, std::span<const std::string> words);

/// Sets the options that a JSON object names. An unknown key is an error, and null restores the default.
void set_options(GenerationOptions& options, std::string_view json_object);

}  // namespace impasto

#include "engine/order.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/utf8.hpp"
#include "engine/constraint_cache.hpp"
#include "engine/negative_prompt.hpp"
#include "engine/option_table.hpp"
#include "engine/reply_template.hpp"

namespace impasto {
namespace {

bool serves_mode(DecoderKind decoder, std::string_view generation_mode) {
  if (generation_mode.empty()) return true;
  if (generation_mode.starts_with("linear_spec")) return decoder == DecoderKind::masked;
  return (generation_mode == "ar") == (decoder == DecoderKind::autoregressive);
}

/// A masked model that is run token by token must not write its mask either.
void ban_mask_token(const LoadedModel& model, GenerationOptions& options) {
  if (!model.facts.mask_token || std::ranges::count(model.info.decoders, DecoderKind::masked) == 0) return;
  options.logit_bias[*model.facts.mask_token] = -std::numeric_limits<float>::infinity();
}

void check_tokens(const ModelInfo& model, std::span<const Token> prompt, const GenerationOptions& options) {
  if (prompt.empty()) fail(ErrorKind::invalid_argument, "the prompt is empty; give at least one token");
  if (std::ssize(prompt) >= model.context) {
    fail(ErrorKind::invalid_argument,
         "the prompt has {} tokens, but the model's context holds {}, the reply included; shorten the prompt",
         prompt.size(), model.context);
  }
  for (const Token token : prompt) require_in_vocabulary(token, "the prompt", model);
  for (const Token token : options.decoder_input_ids) require_in_vocabulary(token, "decoder_input_ids", model);
  for (const auto& [token, bias] : options.logit_bias) {
    require_in_vocabulary(token, "logit_bias", model);
    if (std::isnan(bias) || bias > 1e30F) {
      fail(ErrorKind::invalid_argument, "logit_bias for token {} must be at most 1e30, not {}", token, bias);
    }
  }
  if (options.top_k >= model.vocabulary) {
    fail(ErrorKind::invalid_argument, "top_k must be below the vocabulary's {} tokens, not {}; 0 turns it off",
         model.vocabulary, options.top_k);
  }
}

void check_processors(const Request& request, DecoderKind decoder) {
  if (request.logits_processors.empty() || decoder == DecoderKind::autoregressive) return;
  fail(ErrorKind::invalid_argument, "logits_processors do not apply to the {} decoder; leave them out",
       name_of(decoder));
}

int reply_limit(const LoadedModel& model, const Order& order) {
  int limit = order.task.options.max_tokens;
  if (limit == 0 && order.decoder == DecoderKind::block)
    limit = model.facts.generation_config.size("max_new_tokens", 256);
  if (limit == 0 && order.decoder != DecoderKind::autoregressive) {
    fail(ErrorKind::invalid_argument, "max_tokens must be a positive integer for the {} decoder",
         name_of(order.decoder));
  }
  const int longer_prompt = std::max(order.task.prompt_size(), static_cast<int>(order.negative_prompt.size()));
  return std::min(limit, model.info.context - longer_prompt);
}

std::vector<Token> encode_marker(std::string_view text, const Tokenizer& tokenizer) {
  const std::optional<Token> token = tokenizer.find(text);
  return token && tokenizer.bytes(*token) == text ? std::vector{*token} : tokenizer.encode(text, false);
}

void add_stops(Order& order, const Tokenizer& tokenizer) {
  constexpr size_t kMostStops = 256;
  constexpr size_t kMostStopBytes = 1024;
  const GenerationOptions& options = order.task.options;
  for (const auto& [name, texts] : {std::pair("stop", &options.stop), {"eos_tokens", &options.eos_tokens}}) {
    if (texts->size() > kMostStops) fail(ErrorKind::invalid_argument, "{} takes at most {} texts", name, kMostStops);
    for (const std::string& text : *texts) {
      require_utf8(text, name);
      if (text.empty() || text.size() > kMostStopBytes) {
        fail(ErrorKind::invalid_argument, "each text of {} must have 1 to {} bytes, not {}", name, kMostStopBytes,
             text.size());
      }
    }
  }
  order.stop_strings = options.stop;
  for (const std::string& text : options.eos_tokens) {
    // A word is one token at the start of a line and another after a space.
    for (const std::string& spelling : {text, " " + text}) {
      const std::vector<Token> tokens = encode_marker(spelling, tokenizer);
      if (tokens.size() != 1) {
        order.stop_strings.push_back(spelling);
      } else if (tokens.front() < order.task.model->vocabulary) {
        order.stop_tokens.push_back(tokens.front());
      }
    }
  }
}

ThinkingMarkers find_thinking_markers(const GenerationOptions& options, const LoadedModel& model) {
  const Tokenizer& tokenizer = model.text->tokenizer();
  const bool is_gemma4 = !tokenizer.find("<think>") && tokenizer.find("<|channel>");
  const auto marker = [&](const std::string& given, const char* usual, const char* gemma4) {
    if (!given.empty()) return encode_marker(given, tokenizer);
    return encode_marker(is_gemma4 ? gemma4 : usual, tokenizer);
  };
  return {marker(options.thinking_start_token, "<think>", "<|channel>"),
          marker(options.thinking_end_token, "</think>", "<channel|>"), encode_marker("\n", tokenizer),
          model.stop_tokens};
}

void prepare_for_constraint(Task& task, const LoadedModel& model) {
  const GenerationOptions& options = task.options;
  for (const auto& [name, is_given] : {std::pair("stop", !options.stop.empty()),
                                       {"eos_tokens", !options.eos_tokens.empty()},
                                       {"stopping_criteria", task.stopping_criterion != nullptr},
                                       {"template", !options.reply_template.empty()}}) {
    if (is_given)
      fail(ErrorKind::invalid_argument, "{} could break the document that the constraint asks for; leave it out", name);
  }
  if (!options.enable_thinking) return;
  task.thinking = find_thinking_markers(options, model);
  for (const auto* marker : {&task.thinking.start, &task.thinking.end}) {
    if (marker->size() == 1 && marker->front() < task.model->vocabulary) continue;
    fail(ErrorKind::invalid_argument,
         "with a constraint, a thinking marker must be one token, and {} is not; set thinking_start_token and "
         "thinking_end_token, or drop enable_thinking",
         quote(model.text->tokenizer().decode(*marker, false)));
  }
}

void add_template(Order& order, const LoadedModel& model) {
  const Tokenizer& tokenizer = model.text->tokenizer();
  Task& task = order.task;
  const int for_stop = order.stop_tokens.empty() ? 0 : 1;
  task.reply_template = encode_reply_template(task.options.reply_template, tokenizer, order.max_tokens - for_stop);
  for (const Token token : task.reply_template) {
    if (token >= 0) require_in_vocabulary(token, "the template", model.info);
  }
  if (for_stop == 1) task.reply_template.push_back(model.end_of_turn);
  order.max_tokens = static_cast<int>(task.reply_template.size());

  for (Token token = 0; token < model.info.vocabulary; ++token) {
    if (tokenizer.is_special(token) || tokenizer.bytes(token).empty()) task.not_in_holes.push_back(token);
    if (!tokenizer.bytes(token).starts_with(' ')) task.not_in_spaced_holes.push_back(token);
  }
}

void add_text(Order& order, const LoadedModel& model) {
  const Tokenizer& tokenizer = model.text->tokenizer();
  Task& task = order.task;
  if (has_constraint(task.options)) prepare_for_constraint(task, model);
  add_stops(order, tokenizer);
  if (task.options.thinking_budget) {
    if (!task.options.enable_thinking) {
      fail(ErrorKind::invalid_argument, "thinking_budget needs enable_thinking; set that too, or drop the budget");
    }
    task.thinking = find_thinking_markers(task.options, model);
    for (const auto* marker : {&task.thinking.end, &task.thinking.line_break}) {
      for (const Token token : *marker) require_in_vocabulary(token, "thinking_end_token", model.info);
    }
  }
  if (!task.options.reply_template.empty()) add_template(order, model);
}

}  // namespace

void require_in_vocabulary(Token token, std::string_view what, const ModelInfo& model) {
  if (token >= 0 && token < model.vocabulary) return;
  fail(ErrorKind::invalid_argument, "{} has token id {}, but this model's ids run from 0 to {}", what, token,
       model.vocabulary - 1);
}

DecoderKind choose_decoder(const ModelInfo& model, const GenerationOptions& options) {
  std::vector<std::string_view> names;
  for (const DecoderKind decoder : model.decoders) {
    const bool is_named = options.decoder == name_of(decoder);
    if (serves_mode(decoder, options.generation_mode) && (is_named || options.decoder.empty())) return decoder;
    if (is_named) {
      fail(ErrorKind::invalid_argument, "generation_mode {} does not go with decoder {}; drop one of them",
           options.generation_mode, options.decoder);
    }
    names.push_back(name_of(decoder));
  }
  if (options.decoder.empty()) {
    fail(ErrorKind::invalid_argument, "generation_mode {} cannot run a {} model; leave it out", options.generation_mode,
         model.model_type);
  }
  fail(ErrorKind::invalid_argument, "decoder {} cannot run a {} model; choose {}", quote(options.decoder),
       model.model_type, fmt::join(names, " or "));
}

namespace {

Order make_order(const LoadedModel& model, Request request, bool has_placeholders) {
  GenerationOptions& options = request.options;
  check_option_values(options);
  Order order{.decoder = choose_decoder(model.info, options),
              .stop_tokens = options.ignore_eos ? std::vector<Token>{} : model.stop_tokens,
              .progress = std::move(request.progress),
              .may_shorten = request.may_shorten && options.reply_template.empty(),
              .drafter = std::move(request.drafter)};
  check_options(options, order.decoder);
  if (has_placeholders) order.media = expand_media(model, request);
  check_tokens(model.info, request.prompt, options);
  check_processors(request, order.decoder);
  if (options.top_p == 0) options.top_p = 1;
  if (order.decoder == DecoderKind::autoregressive) ban_mask_token(model, options);
  order.negative_prompt = find_negative_prompt(model, request, order.decoder);

  const uint64_t seed = options.seed ? *options.seed : std::random_device()();
  order.task = {.model = &model.facts,
                .prompt = std::move(request.prompt),
                .options = std::move(options),
                .seed = seed,
                .logits_processors = std::move(request.logits_processors),
                .stopping_criterion = std::move(request.stopping_criterion)};
  order.max_tokens = reply_limit(model, order);
  if (model.text) add_text(order, model);
  return order;
}

}  // namespace

Order check_request(const LoadedModel& model, std::vector<Token> prompt, GenerationOptions options) {
  return make_order(model, {.prompt = std::move(prompt), .options = std::move(options)}, false);
}

Order check_request(const LoadedModel& model, Request request) { return make_order(model, std::move(request), true); }

}  // namespace impasto

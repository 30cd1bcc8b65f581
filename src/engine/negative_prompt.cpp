#include "engine/negative_prompt.hpp"

#include <array>

#include "core/error.hpp"
#include "core/utf8.hpp"
#include "engine/order.hpp"

namespace impasto {
namespace {

std::vector<Token> encode_as_message(const LoadedModel& model, const GenerationOptions& options) {
  if (!model.text) {
    fail(ErrorKind::invalid_argument, "negative_prompt needs a tokenizer; put tokenizer.json beside the config");
  }
  const std::string& text = *options.negative_prompt;
  require_utf8(text, "negative_prompt");
  const Processor processor(model.text);
  if (!processor.has_chat_template()) return processor.encode(text, true);
  const std::array messages = {Message{"user", text}};
  return processor.encode(processor.apply_chat_template(messages, {.enable_thinking = options.enable_thinking}));
}

/// What transformers takes for a causal model, and what masked models are trained with.
std::vector<Token> usual_prompt(const LoadedModel& model, std::span<const Token> prompt, DecoderKind decoder) {
  if (decoder != DecoderKind::masked || !model.facts.mask_token) return {prompt.back()};
  std::vector<Token> masks(prompt.size(), *model.facts.mask_token);
  return masks;
}

}  // namespace

std::vector<Token> find_negative_prompt(const LoadedModel& model, const Request& request, DecoderKind decoder) {
  const GenerationOptions& options = request.options;
  const bool has_tokens = !request.negative_prompt.empty();
  if (options.cfg_scale == 1) {
    if (!has_tokens && !options.negative_prompt) return {};
    fail(ErrorKind::invalid_argument, "negative_prompt has no effect with a cfg_scale of 1; raise that, or drop it");
  }
  if (has_tokens && options.negative_prompt) {
    fail(ErrorKind::invalid_argument, "negative_prompt is given both as text and as tokens; drop one of them");
  }
  std::vector<Token> tokens = options.negative_prompt ? encode_as_message(model, options) : request.negative_prompt;
  if (tokens.empty()) return usual_prompt(model, request.prompt, decoder);
  if (std::ssize(tokens) >= model.info.context) {
    fail(ErrorKind::invalid_argument,
         "negative_prompt has {} tokens, but the model's context holds {}, the reply included; shorten it",
         tokens.size(), model.info.context);
  }
  for (const Token token : tokens) require_in_vocabulary(token, "negative_prompt", model.info);
  return tokens;
}

}  // namespace impasto

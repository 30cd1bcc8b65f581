#include "server/completion_request.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "core/error.hpp"
#include "server/api_error.hpp"
#include "server/chat_fields.hpp"
#include "server/text.hpp"

namespace impasto::server {
namespace {

constexpr int kMostReplies = 128;
constexpr int kMostAlternatives = 20;
constexpr int kMostInt = std::numeric_limits<int>::max();

/// Hints and labels for OpenAI's own service, which could not change a reply.
constexpr std::array kIdleFields = {"user",
                                    "metadata",
                                    "store",
                                    "service_tier",
                                    "safety_identifier",
                                    "prediction",
                                    "prompt_cache_key",
                                    "prompt_cache_retention"};

void read_delivery(Field& body, CompletionRequest& request) {
  request.stream = body.take_boolean("stream");
  request.include_statistics = body.take_boolean("include_statistics");
  if (auto options = body.take("stream_options")) request.include_usage = options->take_boolean("include_usage");
  if (const auto count = body.take("n")) request.replies_per_prompt = count->integer(1, kMostReplies);
}

/// All that is left of the body must be rows of the option table.
void read_options(Field& body, CompletionRequest& request) {
  for (const char* name : kIdleFields) body.take(name);
  for (const char* name : {"max_tokens", "max_new_tokens", "max_completion_tokens"}) {
    const std::optional<Field> limit = body.take(name);
    if (!limit) continue;
    request.options.max_tokens = limit->integer(1, kMostInt);
    request.has_max_tokens = true;
  }
  if (const auto top_k = body.take("top_k")) request.options.top_k = std::max(top_k->integer(-1, kMostInt), 0);
  body.pass_on_unread([&](std::string_view member) { set_options(request.options, member); });
  if (request.options.diffusion_show_unmasking && !request.stream) {
    throw ApiError(400, "drafts are sent only in a stream; set stream too", "diffusion_show_unmasking");
  }
}

/// The server looks for stop strings itself, so that they spare reasoning and calls, and go with a constraint.
void take_stops(CompletionRequest& request) {
  constexpr size_t kMostStops = 64;
  constexpr size_t kMostBytes = 256;
  request.format.stop = std::exchange(request.options.stop, {});
  const auto is_unfit = [](const std::string& stop) { return stop.empty() || stop.size() > kMostBytes; };
  if (request.format.stop.size() > kMostStops || std::ranges::any_of(request.format.stop, is_unfit)) {
    throw ApiError(400, fmt::format("stop takes up to {} texts of 1 to {} bytes", kMostStops, kMostBytes), "stop");
  }
}

CompletionRequest begin_request(Field& body, const ServerOptions& server) {
  CompletionRequest request{.model = served_name(body.take_text("model"), server), .options = server.defaults};
  request.options.skip_special_tokens = true;
  read_delivery(body, request);
  return request;
}

void end_request(Field& body, CompletionRequest& request) {
  read_response_format(body, request.options);
  read_options(body, request);
  take_stops(request);
}

ReasoningMarkers reasoning_markers(const GenerationOptions& options, const Processor& processor) {
  const auto is_token = [&](std::string_view text) { return processor.encode(text).size() == 1; };
  ReasoningMarkers markers{"<think>", "", "</think>"};
  if (!is_token("<think>") && is_token("<|channel>")) markers = {"<|channel>", "thought", "<channel|>"};
  if (!options.thinking_start_token.empty()) markers = {options.thinking_start_token, "", markers.close};
  if (!options.thinking_end_token.empty()) markers.close = options.thinking_end_token;
  return markers;
}

void choose_format(CompletionRequest& request, std::string_view prompt, const Processor& processor) {
  GenerationOptions& options = request.options;
  ReplyFormat& format = request.format;
  ReasoningMarkers markers = reasoning_markers(options, processor);
  prompt = without_trailing_space(prompt);
  format.starts_in_reasoning = prompt.ends_with(markers.open);
  if (prompt.ends_with(markers.open + markers.label)) {
    format.starts_in_reasoning = true;
    markers.label.clear();
  }
  options.enable_thinking = options.enable_thinking || format.starts_in_reasoning;  // some templates always open it

  format.is_verbatim = options.regex || options.grammar || !options.choice.empty();
  format.is_document = options.json_schema.has_value();
  if (options.tool_calling) format.calls = options.tool_calling->format;
  if (options.enable_thinking || !format.is_verbatim) format.reasoning = markers;
  if (options.enable_thinking && (format.is_verbatim || format.is_document || format.calls)) {
    const std::vector<Token> close = processor.encode(markers.close);
    if (close.size() == 1) request.reasoning_end = close.front();
  }
}

std::string render(const Processor& processor, std::span<const Message> messages, const ChatOptions& options) {
  try {
    return processor.apply_chat_template(messages, options);
  } catch (const Error& error) {
    throw ApiError(400, error.what(), "messages");  // whatever a template trips over, it came from the client
  }
}

CompletionRequest::Prompt read_prompt(const Field& field, const Processor& processor, bool echoes) {
  CompletionRequest::Prompt prompt{field.is_text() ? processor.encode(field.text(), true) : field.tokens()};
  if (echoes) prompt.echo = field.is_text() ? field.text() : processor.decode(prompt.tokens);
  return prompt;
}

}  // namespace

const std::string& served_name(std::string_view given, const ServerOptions& server) {
  if (given.empty()) return server.model_names.front();
  const auto found = std::ranges::find(server.model_names, given);
  if (found != server.model_names.end()) return *found;
  throw ApiError(
      404, fmt::format("there is no model {}; this server has {}", quote(given), quote(server.model_names.front())),
      "model", "model_not_found");
}

CompletionRequest read_chat_request(Field body, Upload& upload, const Model& model, const ServerOptions& server) {
  const Processor processor = model.processor();
  CompletionRequest request = begin_request(body, server);
  request.is_chat = true;
  GenerationOptions& options = request.options;
  std::vector<MediaPart> parts;
  std::vector<Message> messages = read_messages(body.require("messages"), parts);
  check_parts(parts, model.info(), upload);
  ChatOptions chat;
  read_tools(body, processor.tool_format(), chat, options);
  read_thinking(body, chat, options);
  const std::optional<Field> alternatives = body.take("top_logprobs");
  const int count = alternatives ? alternatives->integer(0, kMostAlternatives) : 0;
  if (body.take_boolean("logprobs")) options.top_logprobs = count;
  if (count > 0 && !options.top_logprobs) alternatives->refuse("needs logprobs to be true");
  if (const auto kinds = body.take("modalities"); kinds && kinds->to_json() != R"(["text"])") {
    kinds->refuse(R"(must be ["text"])");
  }
  end_request(body, request);

  chat.enable_thinking = options.enable_thinking;
  const std::string prompt = render(processor, messages, chat);
  request.prompts = {{processor.encode(prompt)}};
  choose_format(request, prompt, processor);
  if (options.negative_prompt) {
    for (Message& message : messages) message.attachments.clear();
    messages.back().content = *std::exchange(options.negative_prompt, {});
    request.negative_prompt = processor.encode(render(processor, messages, chat));
  }
  request.media = open_parts(parts, upload);
  return request;
}

CompletionRequest read_text_request(Field body, const Model& model, const ServerOptions& server) {
  CompletionRequest request = begin_request(body, server);
  const Field given = body.require("prompt");
  const std::vector<Field> prompts = given.is_list() && !given.is_tokens() ? given.items() : std::vector{given};
  if (prompts.empty() || prompts.size() * request.replies_per_prompt > kMostReplies) {
    given.refuse(fmt::format("and n must ask for 1 to {} replies", kMostReplies));
  }
  const bool echoes = body.take_boolean("echo");
  if (const auto count = body.take("logprobs"); count && !count->is_false()) {
    request.options.top_logprobs = count->integer(0, kMostAlternatives);
    if (echoes) count->refuse("of a prompt are not available; leave out echo");
  }
  if (const auto count = body.take("best_of"); count && count->integer(1, kMostInt) > request.replies_per_prompt) {
    count->refuse("is not supported; ask for n replies with logprobs, and choose among them");
  }
  if (const auto suffix = body.take("suffix"); suffix && !suffix->text().empty()) {
    suffix->refuse("is not supported; a diffusion model fills in a template");
  }
  end_request(body, request);
  for (const Field& prompt : prompts) request.prompts.push_back(read_prompt(prompt, model.processor(), echoes));
  if (const std::optional<std::string> text = std::exchange(request.options.negative_prompt, {})) {
    request.negative_prompt = model.processor().encode(*text, true);
  }
  return request;
}

}  // namespace impasto::server

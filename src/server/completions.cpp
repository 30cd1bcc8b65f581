#include "server/completions.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/stopwatch.hpp"
#include "engine/engine.hpp"
#include "engine/media/prompt_media.hpp"
#include "media/watch.hpp"
#include "server/api_error.hpp"

namespace impasto::server {
namespace {

/// Replies to one prompt count it once.
Usage usage_of(const std::vector<Choice>& choices, int replies_per_prompt) {
  Usage total;
  for (size_t index = 0; index < choices.size(); ++index) {
    const Usage& usage = choices[index].usage();
    total.completion_tokens += usage.completion_tokens;
    total.drafted_tokens += usage.drafted_tokens;
    total.accepted_tokens += usage.accepted_tokens;
    if (index % replies_per_prompt != 0) continue;
    total.prompt_tokens += usage.prompt_tokens;
    total.cached_tokens += usage.cached_tokens;
  }
  return total;
}

/// OpenAI's client files replies in the order in which they first appear, and counts a first chunk's logprobs twice.
std::string openings_of(const std::vector<Choice>& choices) {
  std::string chunks;
  for (const Choice& choice : choices) chunks += choice.opening();
  return chunks;
}

}  // namespace

Completions::Completions(Model model, const ServerOptions& options, Metrics& metrics)
    : model_(std::move(model)), options_(&options), metrics_(&metrics), context_(model_.info().context) {
  if (options.max_request_tokens > 0) context_ = std::min(context_, options.max_request_tokens);
  model_.limit_running(options.max_running);
  model_.stream(request_for({.options = options.defaults}, {0}));  // so that unfit defaults are refused now
}

/// With the tokens that its media stand for.
int Completions::length_of(const CompletionRequest& request, const std::vector<Token>& prompt) const {
  Request expanded{.prompt = prompt, .options = request.options, .media = request.media};
  if (!request.media.empty()) expand_media(model_.engine()->model(), expanded);
  return static_cast<int>(expanded.prompt.size());
}

Request Completions::request_for(const CompletionRequest& request, const std::vector<Token>& prompt) const {
  const int longest = std::max(length_of(request, prompt), static_cast<int>(request.negative_prompt.size()));
  if (longest >= context_) {
    throw ApiError(400,
                   fmt::format("the prompt has {} tokens, but the maximum context length is {}, the reply included; "
                               "shorten the prompt",
                               longest, context_),
                   request.is_chat ? "messages" : "prompt", "context_length_exceeded");
  }
  Request result{.prompt = prompt, .options = request.options, .negative_prompt = request.negative_prompt};
  result.options.max_tokens = std::min(result.options.max_tokens, context_ - longest);
  result.may_shorten = !request.has_max_tokens;
  if (options_->cached_conversations == 0) result.options.no_prefix_cache = true;
  result.media = request.media;
  result.notice = options_->log;
  return result;
}

std::vector<Choice> Completions::start(const CompletionRequest& request, const CompletionWriter& writer) const {
  std::vector<Choice> choices;
  const auto add = [&](Generation generation) {
    choices.emplace_back(static_cast<int>(choices.size()), std::move(generation), request, writer);
  };
  try {
    for (const CompletionRequest::Prompt& prompt : request.prompts) {
      Request one = request_for(request, prompt.tokens);
      if (request.replies_per_prompt == 1) {
        add(model_.stream(std::move(one)));
      } else {
        for (Generation& generation : model_.fork(std::move(one), request.replies_per_prompt))
          add(std::move(generation));
      }
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::out_of_resources) throw;
    throw ApiError(400, error.what(), {}, "context_length_exceeded");  // it can never fit, so it must not be retried
  }
  return choices;
}

void Completions::run(std::vector<Choice>& choices, Exchange& exchange, const std::function<void()>& check,
                      const std::function<void()>& on_first_token) {
  constexpr std::chrono::milliseconds kBetweenChecks{50};
  bool has_token = false;
  while (!std::ranges::all_of(choices, &Choice::is_finished)) {
    check();
    std::string chunks;
    std::chrono::milliseconds patience = kBetweenChecks;
    for (Choice& choice : choices) {
      if (choice.is_finished()) continue;
      chunks += choice.advance(std::exchange(patience, {}));
      if (choice.usage().completion_tokens > 0 && !std::exchange(has_token, true)) on_first_token();
    }
    if (!chunks.empty()) exchange.send_events(exchange.is_streaming() ? chunks : openings_of(choices) + chunks, false);
  }
}

void Completions::answer(const CompletionRequest& request, Exchange& exchange, const Admission::Ticket& ticket) {
  const CompletionWriter writer(request, model_.processor());
  const Stopwatch clock;
  const auto check = [&] {
    ticket.check();
    exchange.check_client();
  };
  // A small file can decode to many pixels, which stay in memory until the model has read the prompt.
  std::optional<Turnstile::Turn> turn;
  if (!request.media.empty()) turn.emplace(decodings_, check);
  const DecodingWatch watch(check);
  std::vector<Choice> choices = start(request, writer);
  run(choices, exchange, check, [&] {
    turn.reset();
    metrics_->time_first_token(clock.seconds());
  });
  turn.reset();
  metrics_->time_completion(clock.seconds());

  const Usage usage = usage_of(choices, request.replies_per_prompt);
  if (request.stream) {
    exchange.send_events((request.include_usage ? writer.usage_chunk(usage) : "") + to_event("[DONE]"), true);
    return;
  }
  std::vector<ChoiceUpdate> updates;
  updates.reserve(choices.size());
  for (Choice& choice : choices) updates.push_back(choice.take_update());
  exchange.respond(200, kJsonType, writer.whole(updates, usage));
}

}  // namespace impasto::server

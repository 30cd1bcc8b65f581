#include "server/choice.hpp"

#include <algorithm>

namespace impasto::server {

Choice::Choice(int index, Generation generation, const CompletionRequest& request, const CompletionWriter& writer)
    : generation_(std::move(generation)), request_(&request), writer_(&writer), parser_(request.format) {
  update_.index = index;
  update_.is_first = !request.stream;
  update_.delta.content = request.prompts[index / request.replies_per_prompt].echo;
}

std::string Choice::opening() const { return request_->is_chat ? writer_->chunk({.index = update_.index}) : ""; }

std::string Choice::advance(std::chrono::milliseconds patience) {
  std::string chunks;
  for (GenerationResult& event : generation_->take(patience)) {
    if (event.draft) {
      chunks += flush();  // a draft goes on from the text before it
      update_.draft = std::move(event.draft);
      chunks += flush();
      continue;
    }
    absorb(event);
    if (!event.finish_reason && !parser_.has_stopped()) continue;
    chunks += flush();
    finish(event);
    break;
  }
  return chunks + flush();
}

void Choice::absorb(GenerationResult& event) {
  const std::optional<Token> end = request_->reasoning_end;
  parser_.push(event.text, update_.delta, !end || std::ranges::count(event.token_ids, *end) > 0);
  const SpeculationStatistics drafts = event.speculation.value_or(SpeculationStatistics{});
  usage_ = {event.prompt_tokens, event.cached_tokens, event.generation_tokens, drafts.drafted, drafts.accepted};
  if (event.finish_reason) {
    parser_.finish(update_.delta);
  } else {  // the last event's token is the stop token, which is no part of the text
    std::ranges::move(event.token_logprobs, std::back_inserter(update_.logprobs));
  }
}

void Choice::finish(GenerationResult& event) {
  if (event.finish_reason == FinishReason::length && !parser_.has_stopped()) {
    update_.finish_reason = "length";
  } else {
    update_.finish_reason = parser_.has_calls() ? "tool_calls" : "stop";
  }
  if (request_->include_statistics) update_.statistics = std::move(event);
  generation_.reset();
}

std::string Choice::flush() {
  const bool has_news =
      !update_.delta.empty() || !update_.logprobs.empty() || update_.draft || !update_.finish_reason.empty();
  if (!request_->stream || !has_news) return {};
  std::string chunk = writer_->chunk(update_);
  update_ = {.index = update_.index, .is_first = false, .text_offset = writer_->offset_after(update_)};
  return chunk;
}

}  // namespace impasto::server

#include "server/wire.hpp"

#include <ctime>
#include <random>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "core/utf8.hpp"
#include "media/source.hpp"
#include "server/text.hpp"

namespace impasto::server {
namespace {

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string random_id() {
  std::random_device entropy;
  return fmt::format("{:08x}{:08x}{:08x}", entropy(), entropy(), entropy());
}

/// As OpenAI names a token that is part of a character, so that two such do not look alike.
std::string token_name(std::string_view bytes) {
  std::string_view rest = bytes;
  while (!rest.empty() && decode_utf8(rest).status == Utf8Status::valid) rest.remove_prefix(decode_utf8(rest).size);
  if (rest.empty()) return std::string(bytes);
  std::string name = "bytes:";
  for (const char byte : bytes) name += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return name;
}

Json token_json(std::string_view bytes, float logprob) {
  Json json;
  json["token"] = token_name(bytes);
  json["logprob"] = logprob;
  json["bytes"] = std::vector<uint8_t>(bytes.begin(), bytes.end());
  return json;
}

Json chat_logprobs(const ChoiceUpdate& choice, const Processor& processor) {
  Json json;
  Json& content = json["content"] = Json::array();
  for (const TokenLogprobs& token : choice.logprobs) {
    Json& entry = content.emplace_back(token_json(processor.bytes(token.token), token.logprob));
    Json& top = entry["top_logprobs"] = Json::array();
    for (const Logprob& other : token.top) top.push_back(token_json(processor.bytes(other.token), other.logprob));
  }
  return json;
}

Json text_logprobs(const ChoiceUpdate& choice, const Processor& processor) {
  Json json;
  for (const char* name : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) json[name] = Json::array();
  size_t offset = choice.text_offset;
  for (const TokenLogprobs& token : choice.logprobs) {
    const std::string_view bytes = processor.bytes(token.token);
    json["tokens"].push_back(token_name(bytes));
    json["token_logprobs"].push_back(token.logprob);
    json["text_offset"].push_back(std::exchange(offset, offset + count_characters(bytes)));
    Json& top = json["top_logprobs"].emplace_back(Json::object());
    for (const Logprob& other : token.top) top.emplace(token_name(processor.bytes(other.token)), other.logprob);
    top.emplace(token_name(bytes), token.logprob);
  }
  return json;
}

Json draft_json(const Draft& draft) {
  Json json;
  Json& pieces = json["pieces"] = Json::array();
  for (const DraftPiece& piece : draft.pieces) {
    Json& entry = pieces.emplace_back();
    entry["text"] = piece.text;
    entry["hidden"] = piece.is_hidden;
    entry["confidence"] = std::round(piece.confidence * 1e3) / 1e3;
  }
  json["step"] = draft.step;
  json["total_steps"] = draft.total_steps;
  return json;
}

Json statistics_json(const GenerationResult& result) {
  Json json = parse_json(result.to_json(), "the statistics", ErrorKind::internal);
  for (const char* name : {"text", "token", "token_ids", "logprobs", "token_logprobs", "finish_reason", "is_draft",
                           "draft_text", "diffusion_step", "diffusion_total_steps", "diffusion_block_complete"}) {
    json.erase(name);
  }
  return json;
}

Json usage_json(const Usage& usage) {
  Json json;
  json["prompt_tokens"] = usage.prompt_tokens;
  json["completion_tokens"] = usage.completion_tokens;
  json["total_tokens"] = usage.prompt_tokens + usage.completion_tokens;
  json["prompt_tokens_details"]["cached_tokens"] = usage.cached_tokens;
  if (usage.drafted_tokens > 0) {
    Json& details = json["completion_tokens_details"];
    details["accepted_prediction_tokens"] = usage.accepted_tokens;
    details["rejected_prediction_tokens"] = usage.drafted_tokens - usage.accepted_tokens;
  }
  return json;
}

}  // namespace

std::string json_string(std::string_view text) { return dump(Json(text)); }

std::string model_json(std::string_view name, const ModelInfo& info, int context, int64_t created) {
  Json json;
  json["id"] = name;
  json["object"] = "model";
  json["created"] = created;
  json["owned_by"] = "impasto";
  json["max_model_len"] = context;
  json["model_type"] = info.model_type;
  for (const DecoderKind decoder : info.decoders) json["decoders"].push_back(name_of(decoder));
  json["media"] = Json::array();
  for (const MediaKind kind : info.media) json["media"].push_back(name_of(kind));
  json["device"] = info.device;
  json["dtype"] = info.dtype;
  return dump(json);
}

CompletionWriter::CompletionWriter(const CompletionRequest& request, Processor processor)
    : request_(&request), processor_(std::move(processor)), id_(random_id()), created_(std::time(nullptr)) {}

std::string CompletionWriter::whole(std::span<const ChoiceUpdate> choices, const Usage& usage) const {
  Json json = envelope();
  for (const ChoiceUpdate& choice : choices) json["choices"].push_back(describe(choice));
  json["usage"] = usage_json(usage);
  return dump(json);
}

std::string CompletionWriter::chunk(const ChoiceUpdate& choice) const {
  Json json = envelope();
  json["choices"].push_back(describe(choice));
  return to_event(dump(json));
}

std::string CompletionWriter::usage_chunk(const Usage& usage) const { return to_event(whole({}, usage)); }

size_t CompletionWriter::offset_after(const ChoiceUpdate& choice) const {
  size_t offset = choice.text_offset;
  for (const TokenLogprobs& token : choice.logprobs) offset += count_characters(processor_.bytes(token.token));
  return offset;
}

Json CompletionWriter::envelope() const {
  const char* chat_object = request_->stream ? "chat.completion.chunk" : "chat.completion";
  Json json;
  json["id"] = (request_->is_chat ? "chatcmpl-" : "cmpl-") + id_;
  json["object"] = request_->is_chat ? chat_object : "text_completion";
  json["created"] = created_;
  json["model"] = request_->model;
  json["usage"] = nullptr;
  json["choices"] = Json::array();
  return json;
}

Json CompletionWriter::describe(const ChoiceUpdate& choice) const {
  Json json;
  json["index"] = choice.index;
  if (request_->is_chat) {
    json[request_->stream ? "delta" : "message"] = message_of(choice);
  } else {
    json["text"] = choice.delta.content;
  }
  json["logprobs"] = nullptr;
  if (request_->options.top_logprobs && (!request_->stream || !choice.logprobs.empty())) {
    json["logprobs"] = request_->is_chat ? chat_logprobs(choice, processor_) : text_logprobs(choice, processor_);
  }
  json["finish_reason"] = choice.finish_reason.empty() ? Json() : Json(choice.finish_reason);
  if (choice.draft) json["draft"] = draft_json(*choice.draft);
  if (choice.statistics) json["statistics"] = statistics_json(*choice.statistics);
  return json;
}

Json CompletionWriter::message_of(const ChoiceUpdate& choice) const {
  const Delta& delta = choice.delta;
  Json json = Json::object();
  if (choice.is_first) json["role"] = "assistant";
  if (choice.is_first || !delta.content.empty()) {
    const bool may_be_calls = request_->stream ? request_->format.calls.has_value() : !delta.calls.empty();
    json["content"] = delta.content.empty() && may_be_calls ? Json() : Json(delta.content);
  }
  if (!delta.reasoning.empty()) json["reasoning_content"] = delta.reasoning;
  for (const CallDelta& call : delta.calls) {
    Json& entry = json["tool_calls"].emplace_back();
    if (request_->stream) entry["index"] = call.index;
    if (!call.name.empty()) {
      entry["id"] = "call_" + random_id();
      entry["type"] = "function";
      entry["function"]["name"] = call.name;
    }
    entry["function"]["arguments"] = call.arguments;
  }
  return json;
}

}  // namespace impasto::server

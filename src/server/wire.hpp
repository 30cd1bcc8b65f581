#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "impasto/model.hpp"
#include "server/completion_request.hpp"
#include "server/reply_parser.hpp"

// The JSON that the server sends.

namespace impasto::server {

/// What is not UTF-8 becomes U+FFFD.
std::string json_string(std::string_view text);

std::string model_json(std::string_view name, const ModelInfo& info, int context, int64_t created);

/// All that one reply has to report: since its last chunk in a stream, and otherwise since its start.
struct ChoiceUpdate {
  int index = 0;
  bool is_first = true;
  Delta delta;
  std::vector<TokenLogprobs> logprobs;
  size_t text_offset = 0;  ///< In characters, of the first of those tokens.
  std::optional<Draft> draft;
  std::string_view finish_reason;
  std::optional<GenerationResult> statistics;
};

struct Usage {
  int prompt_tokens = 0;
  int cached_tokens = 0;
  int completion_tokens = 0;
  int drafted_tokens = 0;
  int accepted_tokens = 0;
};

/// Writes the response to one request, which must outlive it.
class CompletionWriter {
 public:
  CompletionWriter(const CompletionRequest& request, Processor processor);

  std::string whole(std::span<const ChoiceUpdate> choices, const Usage& usage) const;
  /// Each of these is a server-sent event.
  std::string chunk(const ChoiceUpdate& choice) const;
  std::string usage_chunk(const Usage& usage) const;

  /// The text_offset of the update that follows.
  size_t offset_after(const ChoiceUpdate& choice) const;

 private:
  Json envelope() const;
  Json describe(const ChoiceUpdate& choice) const;
  Json message_of(const ChoiceUpdate& choice) const;

  const CompletionRequest* request_;
  Processor processor_;
  std::string id_;
  int64_t created_;
};

inline std::string to_event(std::string_view data) { return "data: " + std::string(data) + "\n\n"; }

}  // namespace impasto::server

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "impasto/server.hpp"
#include "server/fields.hpp"
#include "server/reply_parser.hpp"
#include "server/upload.hpp"

namespace impasto::server {

/// A request to either endpoint of completions, checked and tokenized.
struct CompletionRequest {
  struct Prompt {
    std::vector<Token> tokens;
    std::string echo;  ///< What its replies begin with.
  };

  bool is_chat = false;
  std::string model;
  std::vector<Prompt> prompts;
  std::vector<Media> media;
  std::vector<Token> negative_prompt;
  int replies_per_prompt = 1;
  GenerationOptions options;
  bool has_max_tokens = false;

  ReplyFormat format;
  /// Under a constraint, the engine takes only this token for the end of the reasoning, and not the text of it.
  std::optional<Token> reasoning_end;

  bool stream = false;
  bool include_usage = false;
  bool include_statistics = false;

  int replies() const { return replies_per_prompt * static_cast<int>(prompts.size()); }
};

CompletionRequest read_chat_request(Field body, Upload& upload, const Model& model, const ServerOptions& server);
CompletionRequest read_text_request(Field body, const Model& model, const ServerOptions& server);

/// The served name that `given` is, or the first if it is empty.
const std::string& served_name(std::string_view given, const ServerOptions& server);

}  // namespace impasto::server

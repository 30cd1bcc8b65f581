#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "decode/decoder.hpp"
#include "decode/reply.hpp"
#include "decode/task.hpp"
#include "engine/loading.hpp"
#include "engine/media/prompt_media.hpp"

namespace impasto {

/// A request that has been checked against a model, with every default resolved. A pipeline may change it further,
/// and then hands it to Engine::start. It may set task.constraint to a matcher of its own, which must outlive the reply
/// and serve no other.
struct Order {
  DecoderKind decoder = DecoderKind::autoregressive;
  Task task;
  int max_tokens = 0;
  std::vector<Token> stop_tokens;
  std::vector<std::string> stop_strings;
  std::vector<Token> negative_prompt;  ///< Empty without guidance. The scale is task.options.cfg_scale.
  /// Takes the place of the built-in decoder. The task and the reply outlive what it makes.
  std::function<std::unique_ptr<Decoder>(const Task&, Reply&)> make_decoder;
  ProgressCallback progress;
  bool may_shorten = false;
  std::shared_ptr<PromptMedia> media;  ///< Null for text alone.
  std::shared_ptr<Drafter> drafter;
  std::shared_ptr<PrefixCache> prefix_cache;  ///< Null to neither read nor add to one.
};

void require_in_vocabulary(Token token, std::string_view what, const ModelInfo& model);

DecoderKind choose_decoder(const ModelInfo& model, const GenerationOptions& options);

/// Takes every token for text, even a placeholder of media.
Order check_request(const LoadedModel& model, std::vector<Token> prompt, GenerationOptions options);
/// Leaves out the request's conversation, prefix cache and notices.
Order check_request(const LoadedModel& model, Request request);

}  // namespace impasto

#pragma once

#include <string>
#include <vector>

#include "decode/task.hpp"
#include "engine/loading.hpp"

namespace impasto {

/// A request that has been checked against a model, with every default resolved.
struct Order {
  DecoderKind decoder = DecoderKind::autoregressive;
  Task task;
  int max_tokens = 0;
  std::vector<Token> stop_tokens;
  std::vector<std::string> stop_strings;
};

DecoderKind choose_decoder(const ModelInfo& model, const GenerationOptions& options);

Order check_request(const LoadedModel& model, std::vector<Token> prompt, GenerationOptions options);

}  // namespace impasto

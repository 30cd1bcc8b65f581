#pragma once

#include <string>
#include <vector>

#include "image/loading.hpp"
#include "image/plan.hpp"

namespace impasto::image {

/// A prompt or its caption as a user's turn. Refuses a caption that is too long.
std::vector<Token> tokenize_prompt(const Processor& processor, Design design, const std::string& text);

/// Makes one picture from `text`, which is the prompt or its caption. With `phases`, it also profiles a step.
Result draw(LoadedPipeline& pipeline, const Request& request, const Plan& plan, const std::string& text,
            std::vector<Timing>* phases = nullptr);

}  // namespace impasto::image

#pragma once

#include <cstdint>
#include <string_view>

#include "cli/transcript.hpp"
#include "impasto/load.hpp"

namespace impasto::cli {

enum class ChatLine : uint8_t { question, command, end };

/// Carries out a line of a chat such as "/image cat.jpg", and tells what kind of line it was. One that merely starts
/// with a slash is a question.
ChatLine obey(std::string_view line, Transcript& transcript, const ModelInfo& model);

/// Refuses a kind of media that the model does not take.
void require_input(const ModelInfo& model, MediaKind kind);

}  // namespace impasto::cli

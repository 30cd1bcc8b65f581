#pragma once

#include <span>
#include <vector>

#include "impasto/model.hpp"
#include "server/fields.hpp"
#include "server/upload.hpp"

// The content of a message: a text, or parts in the shapes of OpenAI, vLLM and mlx-vlm.

namespace impasto::server {

/// A part that is yet to be fetched or decoded.
struct MediaPart {
  MediaKind kind;
  Field source;
  bool may_be_bare = false;  ///< Whether it may be base64 with no "data:" before it.
};

/// Fills in the message's content and attachments, and appends to `parts`.
void read_content(const Field& content, Message& message, std::vector<MediaPart>& parts);

/// Refuses those that the model cannot take, or too many, before any is opened.
void check_parts(std::span<const MediaPart> parts, const ModelInfo& model, const Upload& upload);
std::vector<Media> open_parts(std::span<const MediaPart> parts, Upload& upload);

}  // namespace impasto::server

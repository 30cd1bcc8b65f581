#include "server/content.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "media/limits.hpp"

namespace impasto::server {
namespace {

constexpr std::array<std::string_view, 4> kTextTypes = {"text", "input_text", "output_text", "refusal"};

/// Each kind is spelled as the types KIND_url, input_KIND and KIND.
std::optional<MediaKind> kind_of(std::string_view type) {
  for (const MediaKind kind : {MediaKind::image, MediaKind::video, MediaKind::audio}) {
    const std::string name(name_of(kind));
    if (type == name + "_url" || type == "input_" + name || type == name) return kind;
  }
  return std::nullopt;
}

MediaPart read_media_part(Field& part, const std::string& type, MediaKind kind) {
  const std::string name(name_of(kind));
  for (const std::string& member : {type, name + "_url", name, std::string("url")}) {
    std::optional<Field> value = part.take(member);
    if (!value) continue;
    if (value->is_text()) return {kind, *value};
    if (const std::optional<Field> data = value->take("data")) return {kind, *data, true};
    return {kind, value->require("url")};
  }
  part.refuse(
      fmt::format("has no {}; give a URL or a data URI there", kind == MediaKind::audio ? type : name + "_url"));
}

Media open_part(const MediaPart& part, Upload& upload) {
  const std::string_view text = part.source.view();
  const bool is_bare = part.may_be_bare && text.find_first_of(":.") == std::string_view::npos;
  try {
    return is_bare ? upload.open(part.kind, "data:;base64," + std::string(text)) : upload.open(part.kind, text);
  } catch (const Error& error) {
    part.source.refuse(fmt::format("cannot be used: {}", error.what()));
  }
}

}  // namespace

void read_content(const Field& content, Message& message, std::vector<MediaPart>& parts) {
  if (!content.is_list()) {
    message.content = content.text();
    return;
  }
  bool follows_text = false;
  for (Field& part : content.items()) {
    const std::string type = part.require("type").text();
    const bool is_text = std::ranges::count(kTextTypes, type) > 0;
    if (is_text) {
      message.content += (follows_text ? "\n" : "") + part.require(type == "refusal" ? type : "text").text();
    } else if (const std::optional<MediaKind> kind = kind_of(type)) {
      message.attachments.push_back({*kind, message.content.size()});
      parts.push_back(read_media_part(part, type, *kind));
    } else {
      part.refuse(
          fmt::format("is of type {}; it must be text, image_url, video_url, audio_url or input_audio", quote(type)));
    }
    follows_text = is_text;
  }
}

void check_parts(std::span<const MediaPart> parts, const ModelInfo& model, const Upload& upload) {
  check_media_count(parts.size());
  uint64_t characters = 0;
  for (const MediaPart& part : parts) {
    characters += part.source.view().size();
    if (std::ranges::count(model.media, part.kind) > 0) continue;
    const std::string_view name = name_of(part.kind);
    part.source.refuse(model.media.empty() ? fmt::format("is {} input, but this model reads text alone", name)
                                           : fmt::format("is {} input, which this model does not take", name));
  }
  upload.check_body_besides(characters);
}

std::vector<Media> open_parts(std::span<const MediaPart> parts, Upload& upload) {
  std::vector<Media> media;
  media.reserve(parts.size());
  for (const MediaPart& part : parts) media.push_back(open_part(part, upload));
  return media;
}

}  // namespace impasto::server

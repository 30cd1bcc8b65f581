#include "cli/chat_commands.hpp"

#include <algorithm>
#include <filesystem>

#include "checkpoint/names.hpp"
#include "cli/console.hpp"
#include "core/error.hpp"
#include "media/source.hpp"

namespace impasto::cli {
namespace {

constexpr std::string_view kHelp =
    "/image, /video or /audio PATH  attaches a file or a URL to your next message\n"
    "/clear                         starts over\n"
    "/exit, or an empty line        ends the chat\n";

/// A terminal pastes a dropped file in quotes, or with backslashes before its spaces.
std::string location_in(std::string_view text) {
  const bool is_quoted = text.size() >= 2 && text.front() == text.back() && (text[0] == '\'' || text[0] == '"');
  if (is_quoted) return std::string(text.substr(1, text.size() - 2));
  if (std::error_code ignored; std::filesystem::exists(text, ignored)) return std::string(text);
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) plain += text[text[i] == '\\' && i + 1 < text.size() ? ++i : i];
  return plain;
}

void attach(MediaKind kind, std::string_view text, Transcript& transcript, const ModelInfo& model) {
  require_input(model, kind);
  const Media medium = Media::open(kind, location_in(text));
  transcript.attach(medium);
  print_aside(fmt::format("Attached {} to your next message\n", medium.source().name()));
}

}  // namespace

void require_input(const ModelInfo& model, MediaKind kind) {
  if (std::ranges::count(model.media, kind) > 0) return;
  fail(ErrorKind::invalid_argument, "this {} model takes no {} input; choose one that does with --model",
       quote(model.model_type), name_of(kind));
}

ChatLine obey(std::string_view line, Transcript& transcript, const ModelInfo& model) {
  const std::string_view text = trimmed(line);
  const size_t space = std::min(text.find_first_of(" \t"), text.size());
  const std::string word = lowercase(text.substr(0, space));
  for (const MediaKind kind : {MediaKind::image, MediaKind::video, MediaKind::audio}) {
    if (word != fmt::format("/{}", name_of(kind))) continue;
    attach(kind, trimmed(text.substr(space)), transcript, model);
    return ChatLine::command;
  }
  const std::string whole = lowercase(text);
  if (line.empty() || whole == "/exit") return ChatLine::end;
  if (whole == "/clear") transcript.clear();
  if (whole == "/help") print_aside(kHelp);
  return whole == "/clear" || whole == "/help" ? ChatLine::command : ChatLine::question;
}

}  // namespace impasto::cli

#include "engine/draft.hpp"

namespace impasto {
namespace {

std::string on_one_line(const std::vector<DraftPiece>& pieces) {
  std::string line;
  bool follows_hidden = false;
  for (const DraftPiece& piece : pieces) {
    if (!line.empty() && (piece.is_hidden || follows_hidden)) line += ' ';
    follows_hidden = piece.is_hidden;
    if (piece.is_hidden) line += "[Mask]";
    for (const char c : piece.text) {
      if (c == '\n' || c == '\r') {
        line += c == '\n' ? "\\n" : "\\r";
      } else {
        line += c;
      }
    }
  }
  return line;
}

}  // namespace

Draft make_draft(std::span<const DraftPosition> positions, Detokenizer detokenizer, const Reply& reply) {
  Draft draft;
  const auto add_text = [&](std::string text, float confidence) {
    if (!text.empty()) draft.pieces.push_back({std::move(text), false, confidence});
  };
  for (const DraftPosition& position : positions) {
    if (position.is_shown && reply.is_stop(position.token)) break;
    if (position.is_shown) {
      add_text(detokenizer.push(position.token), position.confidence);
    } else {
      add_text(detokenizer.finish(), 0);
      draft.pieces.push_back({"", true, position.confidence});
    }
  }
  add_text(detokenizer.finish(), 0);
  draft.text = on_one_line(draft.pieces);
  return draft;
}

}  // namespace impasto

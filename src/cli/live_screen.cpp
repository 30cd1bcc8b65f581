#include "cli/live_screen.hpp"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "cli/console.hpp"
#include "cli/wrapping.hpp"
#include "core/utf8.hpp"

namespace impasto::cli {
namespace {

constexpr std::string_view kPlain = "\x1b[0m";
constexpr std::string_view kDim = "\x1b[0;2m";
constexpr std::string_view kHiddenPosition = "·";
constexpr std::string_view kEraseLine = "\r\x1b[2K";
// It steps right first, because tmux takes an erase from the top left corner for `clear` and saves the screen.
constexpr std::string_view kEraseBelow = "\x1b[C\x1b[J\r";

std::string_view tint_of(const DraftPiece& piece, bool has_color) {
  constexpr std::string_view kGreen = "\x1b[0;32m";
  constexpr std::string_view kYellow = "\x1b[0;33m";
  constexpr std::string_view kRed = "\x1b[0;31m";
  if (piece.is_hidden || !has_color) return kDim;
  if (piece.confidence >= 0.9F) return kGreen;
  return piece.confidence >= 0.5F ? kYellow : kRed;
}

/// Printable characters, each with the code of its tint.
struct TintedText {
  void append(std::string_view text, std::string_view tint) {
    constexpr size_t kTabColumns = 4;
    const std::string safe = printable(text);
    for (std::string_view rest = safe; !rest.empty();) {
      const Utf8Char next = decode_utf8(rest);
      characters += next.code_point == '\t' ? std::u32string(kTabColumns, ' ') : std::u32string(1, next.code_point);
      rest.remove_prefix(next.size);
    }
    tints.resize(characters.size(), tint);
  }

  void write(Line line, std::string& out) const {
    std::string_view tint = kPlain;
    for (size_t i = line.first; i < line.end; ++i) {
      if (std::exchange(tint, tints[i]) != tints[i]) out += tint;
      append_utf8(out, characters[i]);
    }
    if (tint != kPlain) out += kPlain;
  }

  std::u32string characters;
  std::vector<std::string_view> tints;
};

/// Keeps the last `rows` lines, or earlier ones if that is what it takes to show where the draft begins.
void clip(std::vector<Line>& lines, size_t rows, size_t draft_start) {
  if (lines.size() <= rows) return;
  const size_t front = std::ranges::lower_bound(lines, draft_start, {}, &Line::end) - lines.begin();
  const size_t first = std::min(lines.size() - rows, front - std::min(front, rows / 2));
  lines.erase(lines.begin(), lines.begin() + static_cast<ptrdiff_t>(first));
  lines.resize(rows);
}

}  // namespace

void LiveScreen::add(const GenerationResult& event) {
  unprinted_ += event.text;
  if (!event.token_ids.empty() && !draft_.empty()) draft_.pop_front();
  if (event.block_complete || event.finish_reason) draft_.clear();
  if (!event.draft) return;
  // DiffusionGemma is often sure of the padding after its reply before it has placed the stop token.
  const std::vector<DraftPiece>& pieces = event.draft->pieces;
  draft_.assign(pieces.begin(), std::ranges::find(pieces, "<pad>", &DraftPiece::text));
}

std::string LiveScreen::frame(TerminalSize size) {
  std::string bytes;
  if (const size_t last_break = unprinted_.rfind('\n'); last_break != std::string::npos) {
    bytes = erase() + printable(std::string_view(unprinted_).substr(0, last_break + 1));
    unprinted_.erase(0, last_break + 1);
  }
  std::string drawing = draw(size);
  if (drawing == drawn_ && size == drawn_size_) return bytes;
  drawn_ = std::move(drawing);
  drawn_size_ = size;
  return bytes + drawn_;
}

std::string LiveScreen::draw(TerminalSize size) const {
  TintedText text;
  text.append(unprinted_, kPlain);
  const size_t draft_start = text.characters.size();
  for (const DraftPiece& piece : draft_)
    text.append(piece.is_hidden ? kHiddenPosition : piece.text, tint_of(piece, style_.has_color));

  int columns = std::max(size.columns - 1, 1);
  if (style_.most_columns > 0) columns = std::min(columns, style_.most_columns);
  std::vector<Line> lines = wrap(text.characters, columns);
  clip(lines, std::max(size.rows - 1, 1), draft_start);

  // The terminal's own wrapping is off meanwhile: it may give an emoji another width, which must not add a row.
  std::string bytes = "\x1b[?7l";
  for (const Line& line : lines) {
    if (&line != &lines.front()) bytes += '\n';
    bytes += kEraseLine;
    text.write(line, bytes);
  }
  bytes += kEraseBelow;
  if (lines.size() > 1) bytes += fmt::format("\x1b[{}A", lines.size() - 1);
  return bytes + "\x1b[?7h";
}

std::string LiveScreen::erase() {
  return std::exchange(drawn_, {}).empty() ? "" : fmt::format("{}{}", kEraseLine, kEraseBelow);
}

std::string LiveScreen::finish() { return erase() + printable(std::exchange(unprinted_, {})); }

}  // namespace impasto::cli

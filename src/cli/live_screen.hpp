#pragma once

#include <deque>
#include <string>

#include "cli/terminal.hpp"
#include "impasto/result.hpp"

namespace impasto::cli {

struct LiveStyle {
  int most_columns = 0;  ///< 0 is the terminal's.
  bool has_color = true;
};

/// Turns a reply's events into the bytes that show it on a terminal.
///
/// Finished lines are printed once, as plain text, and scroll away. Only the unfinished line and the draft are drawn
/// again, and they are kept shorter than the screen. Between frames the cursor rests at their start, so that nothing
/// depends on how many rows they take after the terminal is resized.
class LiveScreen {
 public:
  /// `lead` goes before the reply.
  LiveScreen(LiveStyle style, std::string lead) : style_(style), unprinted_(std::move(lead)) {}

  void add(const GenerationResult& event);

  /// Empty if the last frame still holds.
  std::string frame(TerminalSize size);
  /// Takes the last frame off the screen.
  std::string erase();
  /// Replaces the last frame by the rest of the text, and leaves the cursor after that.
  std::string finish();

 private:
  std::string draw(TerminalSize size) const;

  LiveStyle style_;
  std::string unprinted_;
  std::deque<DraftPiece> draft_;
  std::string drawn_;
  TerminalSize drawn_size_;
};

}  // namespace impasto::cli

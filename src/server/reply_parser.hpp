#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/call_parser.hpp"

namespace impasto::server {

/// What some text adds to a reply. A whole reply is one of these too.
struct Delta {
  std::string reasoning;
  std::string content;
  std::vector<CallDelta> calls;

  bool empty() const { return reasoning.empty() && content.empty() && calls.empty(); }
};

struct ReasoningMarkers {
  std::string open;
  std::string label;  ///< May follow `open`, as "thought" does in Gemma 4.
  std::string close;
};

/// A reply is reasoning, then content, then calls, each of which may be absent.
struct ReplyFormat {
  std::optional<ReasoningMarkers> reasoning;
  bool starts_in_reasoning = false;  ///< The prompt has opened it.
  std::optional<ToolFormat> calls;
  bool is_document = false;       ///< The content is JSON, so a marker after its start is part of a string.
  bool is_verbatim = false;       ///< Whitespace at the content's start is part of it, also after reasoning.
  std::vector<std::string> stop;  ///< Texts that end the reply where they occur in its content.
};

/// Splits a reply as it comes. The deltas add up to the same however the text is cut up, and those of valid UTF-8 are
/// valid UTF-8.
class ReplyParser {
 public:
  explicit ReplyParser(ReplyFormat format);

  /// Without `may_end_reasoning`, the text is not searched for that marker.
  void push(std::string_view text, Delta& delta, bool may_end_reasoning = true);
  /// Gives up what was held back as the possible start of a marker.
  void finish(Delta& delta);

  bool has_stopped() const { return part_ == Part::stopped; }
  bool has_calls() const { return calls_ && calls_->count() > 0; }

 private:
  enum class Part : uint8_t { opening, label, reasoning, content, calls, stopped };

  void read(Delta& delta, bool is_last, bool may_end_reasoning);
  void read_opening(bool is_last);
  void read_label(bool is_last);
  void read_reasoning(Delta& delta, bool is_last, bool may_end);
  void read_content(Delta& delta, bool is_last);
  void release(size_t size, std::string& target);
  void skip_space();

  ReplyFormat format_;
  Part part_ = Part::content;
  std::optional<CallParser> calls_;
  std::string held_;
  bool skips_space_ = false;
  bool may_call_ = false;
};

}  // namespace impasto::server

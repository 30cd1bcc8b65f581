#include "server/reply_parser.hpp"

#include <algorithm>
#include <utility>

#include "server/text.hpp"

namespace impasto::server {
namespace {

constexpr size_t kNowhere = std::string::npos;

std::string_view without_leading_space(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kWhitespace), text.size()));
}

/// Where the whitespace before `end` begins.
size_t space_before(std::string_view text, size_t end) { return without_trailing_space(text.substr(0, end)).size(); }

}  // namespace

ReplyParser::ReplyParser(ReplyFormat format) : format_(std::move(format)), may_call_(format_.calls.has_value()) {
  if (format_.reasoning) part_ = format_.starts_in_reasoning ? Part::label : Part::opening;
  if (format_.calls) calls_.emplace(*format_.calls);
}

void ReplyParser::push(std::string_view text, Delta& delta, bool may_end_reasoning) {
  held_ += text;
  read(delta, false, may_end_reasoning);
}

void ReplyParser::finish(Delta& delta) { read(delta, true, false); }

void ReplyParser::read(Delta& delta, bool is_last, bool may_end_reasoning) {
  if (part_ == Part::opening) read_opening(is_last);
  if (part_ == Part::label) read_label(is_last);
  if (part_ == Part::reasoning) read_reasoning(delta, is_last, may_end_reasoning);
  if (part_ == Part::content) read_content(delta, is_last);
  if (part_ == Part::calls) calls_->push(std::exchange(held_, {}), delta.calls);
}

void ReplyParser::read_opening(bool is_last) {
  const std::string& open = format_.reasoning->open;
  const std::string_view text = without_leading_space(held_);
  if (text.starts_with(open)) {
    held_.erase(0, held_.size() - text.size() + open.size());
    part_ = Part::label;
  } else if (is_last || !open.starts_with(text)) {
    part_ = Part::content;
  }
}

void ReplyParser::read_label(bool is_last) {
  const std::string& label = format_.reasoning->label;
  if (held_.starts_with(label)) {
    held_.erase(0, label.size());
  } else if (label.starts_with(held_)) {
    if (!is_last) return;
    held_.clear();
  }
  part_ = Part::reasoning;
  skips_space_ = true;
}

void ReplyParser::read_reasoning(Delta& delta, bool is_last, bool may_end) {
  const std::string& close = format_.reasoning->close;
  skip_space();
  const size_t end = may_end ? held_.find(close) : kNowhere;
  if (end == kNowhere) {
    release(space_before(held_, held_.size() - (is_last ? 0 : partial_match(held_, close))), delta.reasoning);
    return;
  }
  delta.reasoning.append(held_, 0, space_before(held_, end));
  held_.erase(0, end + close.size());
  part_ = Part::content;
  skips_space_ = !format_.is_verbatim;
}

void ReplyParser::read_content(Delta& delta, bool is_last) {
  skip_space();
  const std::string_view open = may_call_ ? markers_of(*format_.calls).open : "";
  const std::string_view start = without_leading_space(held_);
  if (format_.is_document && !open.starts_with(start.substr(0, open.size()))) may_call_ = false;

  // The marker that is complete first wins, as it would if the text came a byte at a time.
  std::pair<size_t, size_t> first = {kNowhere, kNowhere};  // its end and its start
  size_t safe = held_.size();
  const auto look_for = [&](std::string_view marker) {
    if (const size_t at = held_.find(marker); at != kNowhere) first = std::min(first, {at + marker.size(), at});
    if (!is_last) safe = std::min(safe, held_.size() - partial_match(held_, marker));
  };
  if (may_call_) look_for(open);
  const auto call = first;
  for (const std::string& stop : format_.stop) look_for(stop);

  if (first.first == kNowhere) {
    release(may_call_ && !is_last ? space_before(held_, safe) : safe, delta.content);
  } else if (first == call) {
    release(space_before(held_, first.second), delta.content);
    part_ = Part::calls;
  } else {
    release(first.second, delta.content);
    part_ = Part::stopped;
  }
}

void ReplyParser::release(size_t size, std::string& target) {
  target.append(held_, 0, size);
  held_.erase(0, size);
}

void ReplyParser::skip_space() {
  if (!skips_space_) return;
  held_.erase(0, held_.find_first_not_of(kWhitespace));
  skips_space_ = held_.empty();
}

}  // namespace impasto::server

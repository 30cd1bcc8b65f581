#include "server/call_parser.hpp"

#include <utility>

#include <fmt/core.h>

#include "server/text.hpp"

namespace impasto::server {
namespace {

constexpr std::string_view kRawQuote = markers_of(ToolFormat::gemma4).quote;

/// Byte by byte, as the text may be part of a character.
std::string escaped(std::string_view text) {
  std::string json;
  for (const char c : text) {
    if (c == '\n') {
      json += "\\n";
    } else if (c == '"' || c == '\\') {
      json += {'\\', c};
    } else if (static_cast<uint8_t>(c) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      json += c;
    }
  }
  return json;
}

}  // namespace

void CallParser::push(std::string_view text, std::vector<CallDelta>& deltas) {
  for (const char c : text) {
    if (place_ == Place::head) {
      std::string name = c == '{' ? name_in_head() : "";
      held_ += c;
      if (name.empty()) continue;
      deltas.push_back({count_++, std::move(name)});
      held_.clear();
      place_ = Place::structure;
    }
    const std::string json = read_argument(c);
    if (json.empty()) continue;
    if (deltas.empty()) deltas.push_back({count_ - 1});
    deltas.back().arguments += json;
  }
}

// What is held may begin with the last call's tail, which has no colon.
std::string CallParser::name_in_head() const {
  const size_t colon = held_.find(':');
  if (colon == std::string::npos) return {};
  if (format_ == ToolFormat::gemma4) return held_.substr(colon + 1);
  const size_t start = held_.find('"', colon) + 1;
  return held_.substr(start, held_.find('"', start) - start);
}

std::string CallParser::read_argument(char c) {
  switch (place_) {
    case Place::json_escape: place_ = Place::json_string; return {c};
    case Place::json_string:
      if (c == '\\') place_ = Place::json_escape;
      if (c == '"') place_ = Place::structure;
      return {c};
    case Place::raw_string: return read_raw_string(c);
    case Place::bare_key: return read_bare_key(c);
    default: return read_structure(c);
  }
}

std::string CallParser::read_structure(char c) {
  if (format_ == ToolFormat::qwen) {
    if (c == '"') place_ = Place::json_string;
  } else if (c == kRawQuote.front() || !held_.empty()) {
    held_ += c;
    if (held_.size() < kRawQuote.size()) return {};
    held_.clear();
    expects_key_ = false;
    place_ = Place::raw_string;
    return "\"";
  } else if (expects_key_ && !is_space(c) && c != '}') {
    expects_key_ = false;
    place_ = Place::bare_key;
    return read_bare_key(c);
  }
  if (c == '{' || c == '[') brackets_ += c;
  if (c == '}' || c == ']') brackets_.pop_back();
  if (!is_space(c)) expects_key_ = c == '{' || (c == ',' && brackets_.ends_with('{'));
  if (brackets_.empty()) place_ = Place::head;
  return {c};
}

std::string CallParser::read_raw_string(char c) {
  held_ += c;
  if (held_ == kRawQuote) {
    held_.clear();
    place_ = Place::structure;
    return "\"";
  }
  const size_t settled = held_.size() - partial_match(held_, kRawQuote);
  std::string json = escaped(std::string_view(held_).substr(0, settled));
  held_.erase(0, settled);
  return json;
}

std::string CallParser::read_bare_key(char c) {
  if (c != ':') {
    held_ += c;
    return {};
  }
  place_ = Place::structure;
  return fmt::format("\"{}\":", escaped(without_trailing_space(std::exchange(held_, {}))));
}

}  // namespace impasto::server

#include "text/jinja/lexer.hpp"

#include <algorithm>

#include "text/jinja/literals.hpp"
#include "text/jinja/strings.hpp"

namespace impasto::jinja {
namespace {

constexpr size_t kAbsent = std::string_view::npos;

bool is_name_character(char32_t c) { return c == '_' || is_letter(c) || is_digit(c); }

bool has_at(std::string_view text, size_t at, std::string_view any_of) {
  return at < text.size() && any_of.find(text[at]) != kAbsent;
}

/// The end of the digits at `at`, or `at` if there are none.
size_t skip_digits(std::string_view text, size_t at) {
  if (!has_at(text, at, "0123456789")) return at;
  return std::min(text.find_first_not_of("0123456789_", at), text.size());
}

/// What follows the word, if `text` starts with a block tag that holds only this word.
std::optional<std::string_view> after_lone_word(std::string_view text, std::string_view word) {
  if (!text.starts_with("{%")) return std::nullopt;
  text = trim_start(text.substr(has_at(text, 2, "+-") ? 3 : 2));
  if (!text.starts_with(word)) return std::nullopt;
  text = trim_start(text.substr(word.size()));
  return text.substr(has_at(text, 0, "+-") ? 1 : 0).starts_with("%}") ? std::optional(text) : std::nullopt;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != kAbsent && !has_at(rest_, tag + 1, "{%#")) tag = rest_.find('{', tag + 1);
      take_text(std::min(tag, rest_.size()));
      if (tag != kAbsent) take_tag();
    }
    add(TokenKind::end, {});
    return std::move(tokens_);
  }

 private:
  void add(TokenKind kind, std::string_view text, Value value = {}) {
    tokens_.push_back({kind, line_, text, std::move(value)});
  }

  void advance(size_t count) {
    line_ += static_cast<int>(std::ranges::count(rest_.substr(0, count), '\n'));
    rest_.remove_prefix(count);
  }

  void advance_to(std::string_view later) { advance(rest_.size() - later.size()); }

  void take(TokenKind kind, size_t count, Value value = {}) {
    add(kind, rest_.substr(0, count), std::move(value));
    advance(count);
  }

  bool at_line_start() const {
    return rest_.size() == source_.size() || source_[source_.size() - rest_.size() - 1] == '\n';
  }

  /// Takes the text before a tag, less the whitespace that the tag strips.
  void take_text(size_t count) {
    std::string_view text = rest_.substr(0, count);
    if (has_at(rest_, count + 2, "-")) {
      text = trim_end(text);
    } else if (has_at(rest_, count + 1, "%#") && !has_at(rest_, count + 2, "+")) {
      const size_t last_line = text.rfind('\n') + 1;
      if ((last_line != 0 || at_line_start()) && trim_start(text.substr(last_line)).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) add(TokenKind::text, text);
    advance(count);
  }

  void take_tag() {
    if (const auto after = after_lone_word(rest_, "raw"); after && !after->starts_with('+')) {
      advance_to(*after);
      take_raw_block();
      return;
    }
    const std::string_view opening = rest_.substr(0, 2);
    advance(has_at(rest_, 2, "+-") ? 3 : 2);
    if (opening == "{#") {
      skip_comment();
      return;
    }
    const std::string_view closing = opening == "{{" ? "}}" : "%}";
    add(TokenKind::symbol, opening);
    open_braces_ = 0;
    for (advance_to(trim_start(rest_)); open_braces_ > 0 || !at_closing(closing); advance_to(trim_start(rest_))) {
      if (rest_.empty()) refuse("the template ends where '{}' should close a tag", closing);
      take_token();
    }
    add(TokenKind::symbol, closing);
    skip_closing(closing != "}}");
  }

  bool at_closing(std::string_view closing) const {
    return rest_.substr(has_at(rest_, 0, closing == "}}" ? "-" : "+-") ? 1 : 0).starts_with(closing);
  }

  void skip_closing(bool trims_line_break) {
    const char sign = rest_[0];
    advance(sign == '-' || sign == '+' ? 3 : 2);
    if (sign == '-') {
      advance_to(trim_start(rest_));
    } else if (trims_line_break && sign != '+' && rest_.starts_with('\n')) {
      advance(1);
    }
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == kAbsent) refuse("a comment is never closed");
    advance(end != 0 && has_at(rest_, end - 1, "+-") ? end - 1 : end);
    skip_closing(true);
  }

  void take_raw_block() {
    skip_closing(false);
    for (size_t tag = rest_.find("{%"); tag != kAbsent; tag = rest_.find("{%", tag + 1)) {
      if (const auto after = after_lone_word(rest_.substr(tag), "endraw")) {
        take_text(tag);
        advance_to(*after);
        skip_closing(true);
        return;
      }
    }
    refuse("'raw' has no 'endraw'");
  }

  void take_token() {
    if (has_at(rest_, 0, "0123456789")) {
      take_number();
    } else if (has_at(rest_, 0, "'\"")) {
      take_string();
    } else if (is_name_character(decode_utf8(rest_).code_point)) {
      take_name();
    } else {
      take_symbol();
    }
  }

  void take_number() {
    const size_t whole = skip_digits(rest_, 0);
    size_t end = whole;
    if (tokens_.back().text != ".") {  // `a.0.1` is two lookups
      if (has_at(rest_, end, ".") && skip_digits(rest_, end + 1) > end + 1) end = skip_digits(rest_, end + 1);
      const size_t exponent = end + (has_at(rest_, end + 1, "+-") ? 2 : 1);
      if (has_at(rest_, end, "eE") && skip_digits(rest_, exponent) > exponent) end = skip_digits(rest_, exponent);
    }
    std::optional<Value> value;
    if (end > whole) {
      if (const auto number = parse_float(rest_.substr(0, end))) value = Value::floating(*number);
    } else {
      if (rest_[0] == '0' && has_at(rest_, 1, "xXoObB")) {
        end = std::min(rest_.find_first_not_of("0123456789abcdefABCDEF_", 2), rest_.size());
      }
      if (const auto number = parse_integer(rest_.substr(0, end), 0)) value = Value::integer(*number);
    }
    if (!value) refuse("{} is not a number", quote(rest_.substr(0, end)));
    take(TokenKind::number, end, *value);
  }

  void take_string() {
    size_t end = 1;
    while (end < rest_.size() && rest_[end] != rest_[0]) end += rest_[end] == '\\' ? 2 : 1;
    if (end >= rest_.size()) refuse("a string is never closed");
    take(TokenKind::string, end + 1, Value::string(unescape(rest_.substr(1, end - 1))));
  }

  void take_name() {
    size_t end = 0;
    while (end < rest_.size() && is_name_character(decode_utf8(rest_.substr(end)).code_point)) {
      end += decode_utf8(rest_.substr(end)).size;
    }
    if (end > kMostNameBytes) refuse("a name is longer than the limit of {} bytes", kMostNameBytes);
    take(TokenKind::name, end);
  }

  void take_symbol() {
    if (!has_at(rest_, 0, "+-*/%~[](){}<>=.:|,") && !rest_.starts_with("!=")) {
      refuse("the character {} is out of place", quote(rest_.substr(0, decode_utf8(rest_).size)));
    }
    if (rest_[0] == '{') ++open_braces_;
    if (rest_[0] == '}') --open_braces_;
    const bool pair =
        rest_.starts_with("//") || rest_.starts_with("**") || (has_at(rest_, 0, "=!<>") && has_at(rest_, 1, "="));
    take(TokenKind::symbol, pair ? 2 : 1);
  }

  std::string_view source_;
  std::string_view rest_;
  int& line_;
  int open_braces_ = 0;  ///< Inside a dict, "}}" does not close the tag.
  std::vector<Token> tokens_;
};

}  // namespace

std::string normalize_source(std::string_view source) {
  std::string text = replace_text(replace_text(without_bom(source), "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

std::vector<Token> tokenize(std::string_view source, int& line) { return Lexer(source, line).run(); }

}  // namespace impasto::jinja

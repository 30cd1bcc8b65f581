#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.hpp"

namespace impasto::jinja {

/// The parsers' place among the tokens. It keeps `line` at that of the next token, for errors.
class TokenStream {
 public:
  TokenStream(std::vector<Token> tokens, int& line) : tokens_(std::move(tokens)), line_(line) { line_ = peek().line; }

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }

  const Token& take() {
    const Token& token = peek();
    ++next_;
    line_ = peek().line;
    return token;
  }

  /// Whether a name or symbol with this spelling comes next.
  bool at(std::string_view text, size_t ahead = 0) const {
    return peek(ahead).text == text && peek(ahead).kind != TokenKind::text;
  }

  bool skip(std::string_view text) {
    if (!at(text)) return false;
    take();
    return true;
  }

  void expect(std::string_view text) {
    if (!skip(text)) refuse_next(quote(text));
  }

  Value expect_name() {
    if (peek().kind != TokenKind::name) refuse_next("a name");
    return Value::string(take().text);
  }

  [[noreturn]] void refuse_next(std::string_view expected) const {
    refuse("expected {} but found {}", expected, peek().kind == TokenKind::end ? "the end" : quote(peek().text));
  }

  /// Runs `parse` one level further inside tags or brackets.
  template <typename Parse>
  auto nested(Parse parse) {
    if (++nesting_ > kMostNesting) refuse("tags and brackets nest deeper than the limit of {} levels", kMostNesting);
    auto result = parse();
    --nesting_;
    return result;
  }

  int line() const { return line_; }
  void blame_line(int line) { line_ = line; }

 private:
  std::vector<Token> tokens_;
  size_t next_ = 0;
  int& line_;
  int nesting_ = 0;
};

}  // namespace impasto::jinja

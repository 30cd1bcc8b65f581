#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace impasto::grammar {

/// A parser's place in valid UTF-8 text, which its refusals report as a line and a column.
class Cursor {
 public:
  /// `what` names the text in refusals. Both must outlive the cursor.
  Cursor(std::string_view text, std::string_view what) : text_(text), what_(what) {}

  size_t offset() const { return offset_; }
  void seek(size_t offset) { offset_ = offset; }
  bool at_end() const { return offset_ == text_.size(); }
  std::string_view rest() const { return text_.substr(offset_); }
  bool sees(std::string_view prefix) const { return rest().starts_with(prefix); }
  bool sees_one_of(std::string_view bytes) const {
    return !at_end() && bytes.find(text_[offset_]) != std::string::npos;
  }

  /// Moves past `prefix` if it comes next.
  bool take(std::string_view prefix);
  std::string_view take_while(std::string_view bytes);
  /// Stops before the first of `bytes`, or at the end.
  std::string_view take_until(std::string_view bytes);
  /// Refuses the end of the text.
  char32_t take_char();
  /// Exactly `digits` hexadecimal digits, which must name a code point.
  char32_t take_hex(size_t digits);
  /// A count of repetitions, if digits come next.
  std::optional<int32_t> take_count();

  [[noreturn]] void refuse(std::string_view problem) const { refuse_at(offset_, problem); }
  [[noreturn]] void refuse_at(size_t offset, std::string_view problem) const;

 private:
  std::string_view take_bytes(size_t count);

  std::string_view text_;
  std::string_view what_;
  size_t offset_ = 0;
};

inline constexpr std::string_view kDigits = "0123456789";
inline constexpr std::string_view kHexDigits = "0123456789abcdefABCDEF";

}  // namespace impasto::grammar

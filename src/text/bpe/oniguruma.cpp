#include "text/bpe/oniguruma.hpp"

#include <algorithm>
#include <cctype>

#include "core/error.hpp"

namespace impasto::bpe {
namespace {

// PCRE2's own \s also takes U+180E, and its \w lacks the marks.
constexpr std::string_view kSpace =
    R"(\t-\r\x20\x{85}\x{A0}\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000})";
constexpr std::string_view kNotSpace =
    R"(\x00-\x08\x0E-\x1F!-\x{84}\x{86}-\x{9F}\x{A1}-\x{167F}\x{1681}-\x{1FFF}\x{200B}-\x{2027}\x{202A}-\x{202E})"
    R"(\x{2030}-\x{205E}\x{2060}-\x{2FFF}\x{3001}-\x{10FFFF})";
constexpr std::string_view kWord =
    R"(\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{24B6}-\x{24E9}\x{1F130}-\x{1F149}\x{1F150}-\x{1F169}\x{1F170}-\x{1F189})";
// Oniguruma's \w takes these too, but only outside brackets.
constexpr std::string_view kLatin1Numbers = R"(\x{B2}\x{B3}\x{B9}\x{BC}-\x{BE})";

class Translator {
 public:
  explicit Translator(std::string_view pattern) : pattern_(pattern), rest_(pattern) {}

  std::string translate() {
    while (!rest_.empty()) {
      if (rest_.front() == '\\' && rest_.size() > 1) {
        escape();
      } else if (in_brackets_) {
        bracketed();
      } else {
        unbracketed();
      }
    }
    return result_;
  }

 private:
  void copy(size_t count) { replace(count, rest_.substr(0, count)); }

  void replace(size_t count, std::string_view text) {
    result_ += text;
    rest_.remove_prefix(std::min(count, rest_.size()));
  }

  bool copy_any(std::initializer_list<std::string_view> choices) {
    const auto* found = std::ranges::find_if(choices, [&](std::string_view text) { return rest_.starts_with(text); });
    if (found != choices.end()) copy(found->size());
    return found != choices.end();
  }

  [[noreturn]] void refuse(size_t count) const {
    fail(ErrorKind::unsupported, "Impasto does not support {} in the pattern {}", quote(rest_.substr(0, count)),
         quote(pattern_));
  }

  void bracketed() {
    if (rest_.starts_with('[') || rest_.starts_with("&&")) refuse(2);
    in_brackets_ = rest_.front() != ']';
    copy(1);
  }

  void unbracketed() {
    if (copy_any({"[^]", "[]", "["})) {
      in_brackets_ = true;
    } else if (rest_.starts_with("(?") || rest_.starts_with("(*")) {
      if (!copy_any({"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"})) refuse(3);
    } else if (rest_.starts_with('{')) {
      repetition();
    } else {
      copy(1);
    }
  }

  /// In Oniguruma, {,n} starts from 0, and {n,m}+ and {n}? are repetitions of a repetition.
  void repetition() {
    const size_t end = rest_.find_first_not_of("0123456789,", 1);
    if (end != std::string_view::npos && end > 1 && rest_[end] == '}') {
      const bool is_range = rest_.find(',') < end;
      const std::string_view suffix = rest_.substr(end + 1, 1);
      if (rest_[1] == ',' || suffix == "+" || (suffix == "?" && !is_range)) refuse(end + 1 + suffix.size());
    }
    copy(1);
  }

  void escape() {
    const char letter = rest_[1];
    if (letter == 's' || letter == 'S') {
      const std::string_view members = letter == 's' ? kSpace : kNotSpace;
      replace(2, in_brackets_ ? std::string(members) : fmt::format("[{}]", members));
    } else if (letter == 'w' && in_brackets_) {
      replace(2, kWord);
    } else if ((letter == 'w' || letter == 'W') && !in_brackets_) {
      replace(2, fmt::format("[{}{}{}]", letter == 'W' ? "^" : "", kWord, kLatin1Numbers));
    } else if (letter == 'u') {
      replace(6, fmt::format("\\x{{{}}}", rest_.substr(2, 4)));
    } else if (const size_t end = rest_.find('}'); rest_.substr(2).starts_with('{') && end != std::string_view::npos &&
                                                   std::string_view("pPx").find(letter) != std::string_view::npos) {
      braced_escape(letter, rest_.substr(3, end - 3));
    } else if (means_the_same(letter)) {
      copy(2);
    } else {
      refuse(2);
    }
  }

  /// Longer names than a category's are scripts, which PCRE2 would widen to their extensions.
  void braced_escape(char letter, std::string_view name) {
    const bool is_script = letter != 'x' && name.size() > 2 && !name.starts_with('^');
    replace(name.size() + 4, fmt::format("\\{}{{{}{}}}", letter, is_script ? "sc:" : "", name));
  }

  bool means_the_same(char letter) const {
    // \x80 and above are bytes to Oniguruma.
    if (letter == 'x') return rest_.size() > 2 && rest_[2] >= '0' && rest_[2] <= '7';
    return std::isalnum(static_cast<unsigned char>(letter)) == 0 ||
           std::string_view("dDfnrtAzZ").find(letter) != std::string_view::npos;
  }

  std::string_view pattern_;
  std::string_view rest_;
  std::string result_;
  bool in_brackets_ = false;
};

}  // namespace

std::string oniguruma_to_pcre2(std::string_view pattern) { return Translator(pattern).translate(); }

}  // namespace impasto::bpe

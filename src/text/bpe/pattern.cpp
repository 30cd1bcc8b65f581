#include "text/bpe/pattern.hpp"

#include <array>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

#include <pcre2.h>

#include "core/error.hpp"
#include "core/utf8.hpp"
#include "text/bpe/oniguruma.hpp"

namespace impasto::bpe {
namespace {

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data()); }

std::string pcre2_message(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

class Regex {
 public:
  explicit Regex(std::string_view source) : source_(source) {
    // In Oniguruma, ^ and $ always match at line feeds.
    const std::string translated = "(*LF)" + oniguruma_to_pcre2(source);
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(code_units(translated), translated.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE,
                              &error, &offset, nullptr),
                pcre2_code_free);
    if (!code_) fail(ErrorKind::unsupported, "cannot compile the pattern {}: {}", quote(source), pcre2_message(error));
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // Where it fails, the interpreter runs.
  }

  void operator()(std::string_view text, const OnMatch& on_match) const {
    if (text.empty()) return;
    const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                    pcre2_match_data_free);
    if (!match) throw std::bad_alloc();
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
    size_t from = 0;
    size_t last_end = std::string_view::npos;
    while (search(text, from, match.get())) {
      // An empty match right after another match does not count.
      if (bounds[1] != last_end) {
        on_match(bounds[0], bounds[1]);
        from = last_end = bounds[1];
      } else if (from < text.size()) {
        from += decode_utf8(text.substr(from)).size;
      } else {
        break;
      }
    }
  }

 private:
  bool search(std::string_view text, size_t from, pcre2_match_data* match) const {
    const auto run = [&](uint32_t options) {
      return pcre2_match(code_.get(), code_units(text), text.size(), from, PCRE2_NO_UTF_CHECK | options, match,
                         nullptr);
    };
    int result = run(0);
    // A group repeated over a long run fills the compiled code's small stack; the interpreter uses the heap.
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = run(PCRE2_NO_JIT);
    if (result < PCRE2_ERROR_NOMATCH) {
      fail(ErrorKind::invalid_argument, "the tokenizer's pattern {} gave up on the text at {} ({}); shorten that run",
           quote(source_), quote(text.substr(from, 20)), pcre2_message(result));
    }
    return result != PCRE2_ERROR_NOMATCH;
  }

  std::string source_;
  std::shared_ptr<pcre2_code> code_;
};

}  // namespace

Pattern literal_pattern(std::string literal) {
  if (literal.empty()) return regex_pattern("");
  return [literal = std::move(literal)](std::string_view text, const OnMatch& on_match) {
    for (size_t at = text.find(literal); at != std::string_view::npos; at = text.find(literal, at + literal.size())) {
      on_match(at, at + literal.size());
    }
  };
}

Pattern regex_pattern(std::string_view source) { return Regex(source); }

Pattern character_pattern(bool (*in_class)(char32_t)) {
  return [in_class](std::string_view text, const OnMatch& on_match) {
    for (size_t at = 0; at < text.size();) {
      const Utf8Char next = decode_utf8(text.substr(at));
      if (in_class(next.code_point)) on_match(at, at + next.size);
      at += next.size;
    }
  };
}

Pattern read_pattern(const Setting& setting) {
  return setting["Regex"].is_null() ? literal_pattern(setting["String"].text())
                                    : regex_pattern(setting["Regex"].text());
}

void require_text_fits(size_t bytes) {
  if (bytes > kMostTextBytes) {
    fail(ErrorKind::invalid_argument, "the text is, or grows, past the tokenizer's limit of {}; shorten it",
         format_bytes(kMostTextBytes));
  }
}

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view replacement) {
  std::string result;
  size_t done = 0;
  const auto on_match = [&](size_t begin, size_t end) {
    result.append(text.substr(done, begin - done)).append(replacement);
    require_text_fits(result.size());
    done = end;
  };
  pattern(text, std::cref(on_match));
  result += text.substr(done);
  return result;
}

}  // namespace impasto::bpe

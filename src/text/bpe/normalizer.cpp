#include "text/bpe/normalizer.hpp"

#include <string>
#include <utility>

#include "core/utf8.hpp"
#include "text/bpe/pattern.hpp"
#include "text/bpe/unicode.hpp"

namespace impasto::bpe {
namespace {

Step rewrite(std::function<std::string(std::string_view)> change) {
  return [change = std::move(change)](Piece piece, const OnPiece& on_piece) {
    const std::string text = change(piece.text);
    require_text_fits(text.size());
    pass_on({text, piece.starts_input}, on_piece);
  };
}

Step strip(bool left, bool right) {
  return [left, right](Piece piece, const OnPiece& on_piece) {
    if (right) piece.text = without_trailing_whitespace(piece.text);
    const size_t size = piece.text.size();
    pass_on(piece.slice(left ? size - without_leading_whitespace(piece.text).size() : 0, size), on_piece);
  };
}

Step replace(Pattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](Piece piece, const OnPiece& on_piece) {
    // A replacement takes the place of the match's last character, so it starts the input only if that one did.
    const size_t kept = content.empty() ? 0 : decode_utf8(piece.text).size;
    const Pattern watched = [&](std::string_view text, const OnMatch& on_match) {
      pattern(text, [&](size_t begin, size_t end) {
        if (begin == 0 && end > kept) piece.starts_input = false;
        on_match(begin, end);
      });
    };
    const std::string text = replace_all(piece.text, watched, content);
    pass_on({text, piece.starts_input}, on_piece);
  };
}

Step read_step(const Setting& step) {
  const std::string type = step["type"].text();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    const NormalForm form{.compatibility = type.starts_with("NFK"), .composed = type.ends_with('C')};
    return rewrite([form](std::string_view text) { return to_normal_form(text, form); });
  }
  if (type == "Lowercase") return rewrite(to_lowercase);
  if (type == "Prepend") {
    return rewrite([prefix = step["prepend"].text()](std::string_view text) { return prefix + std::string(text); });
  }
  if (type == "Replace") return replace(read_pattern(step["pattern"]), step["content"].text());
  if (type == "Strip") return strip(step["strip_left"].flag_or(true), step["strip_right"].flag_or(true));
  step["type"].unsupported("NFC, NFD, NFKC, NFKD, Lowercase, Prepend, Replace and Strip");
}

}  // namespace

Step read_normalizer(const Setting& setting) {
  Step whole = pass_on;
  for (const Setting& step : setting.steps("normalizers")) whole = chain(std::move(whole), read_step(step));
  return whole;
}

}  // namespace impasto::bpe

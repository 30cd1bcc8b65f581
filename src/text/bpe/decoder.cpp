#include "text/bpe/decoder.hpp"

#include <charconv>
#include <limits>
#include <utility>

#include "text/bpe/byte_level.hpp"
#include "text/bpe/pre_tokenizer.hpp"

namespace impasto::bpe {
namespace {

/// "<0x0A>" is a line feed; any other form stands for itself.
std::string from_hexadecimal(std::string spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return spelling;
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return spelling;
  return {static_cast<char>(byte)};
}

}  // namespace

Decoder::Decoder(const Setting& setting) : joins_with_spaces_(setting.is_null()) {
  Stage stage = Stage::spellings;
  for (const Setting& step : setting.steps("decoders")) stage = read_step(step, stage);
}

Decoder::Stage Decoder::read_step(const Setting& step, Stage stage) {
  const std::string type = step["type"].text();
  if (type == "Replace" && stage == Stage::spellings) {
    replacements_.push_back({read_pattern(step["pattern"]), step["content"].text(), step["content"].text()});
    return stage;
  }
  if (type == "Metaspace" && stage == Stage::spellings) {
    const bool prepends = read_prepend_scheme(step) != PrependScheme::never;
    replacements_.push_back({literal_pattern(step["replacement"].character()), " ", prepends ? "" : " "});
    return stage;
  }
  if (type == "ByteLevel" && stage == Stage::spellings) {
    byte_spelling_ = ByteSpelling::alphabet;
    return Stage::fused;
  }
  if (type == "ByteFallback" && stage == Stage::spellings) {
    byte_spelling_ = ByteSpelling::hexadecimal;
    return Stage::bytes;
  }
  if (type == "Fuse" && stage <= Stage::fused) return Stage::fused;
  if (type == "Strip" && stage == Stage::fused) {
    constexpr int kMost = std::numeric_limits<int>::max();
    if (step["stop"].count(kMost) != 0) step["stop"].unsupported("0");
    strip_character_ = step["content"].character();
    strip_count_ = step["start"].count(kMost);
    return Stage::stripped;
  }
  step["type"].unsupported("Replace or Metaspace, then ByteLevel or ByteFallback, then Fuse, then Strip");
}

std::string Decoder::bytes(std::string_view spelling, bool is_first) const {
  std::string text(spelling);
  if (joins_with_spaces_ && !is_first) text.insert(text.begin(), ' ');
  for (const Replacement& replacement : replacements_) {
    text = replace_all(text, replacement.pattern, is_first ? replacement.content_in_first : replacement.content);
  }
  switch (byte_spelling_) {
    case ByteSpelling::alphabet: return from_byte_alphabet(text);
    case ByteSpelling::hexadecimal: return from_hexadecimal(std::move(text));
    default: return text;
  }
}

}  // namespace impasto::bpe

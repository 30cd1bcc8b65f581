#include "cli/words.hpp"

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "cli/console.hpp"
#include "core/utf8.hpp"

namespace impasto::cli {
namespace {

/// Appends the character of the escape that `text` continues, and returns how much of it was read; 0 if it is none.
size_t append_escape(std::string& out, std::string_view text) {
  if (const size_t simple = std::string_view("nrt\\").find(text[0]); simple != std::string_view::npos) {
    out += "\n\r\t\\"[simple];
    return 1;
  }
  const size_t form = std::string_view("xuU").find(text[0]);
  if (form == std::string_view::npos) return 0;
  const size_t size = 1 + (size_t{2} << form);
  uint32_t code = 0;
  if (text.size() < size || std::from_chars(&text[1], text.data() + size, code, 16).ptr != text.data() + size) return 0;
  if (code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) return 0;
  append_utf8(out, code);
  return size;
}

std::string decode_escapes(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const size_t read = text.size() > 1 && text[0] == '\\' ? append_escape(out, text.substr(1)) : 0;
    if (read == 0) out += text[0];
    text.remove_prefix(1 + read);
  }
  return out;
}

bool is_inline_schema(std::string_view word) {
  word = without_bom(word);
  word.remove_prefix(std::min(word.find_first_not_of(" \t\r\n"), word.size()));
  return word.empty() || word.starts_with('{') || word.starts_with('[') || word == "true" || word == "false";
}

}  // namespace

std::string resolve_word(std::string_view option, const std::string& word) {
  if (option == "stop" || option == "eos_tokens") return decode_escapes(word);
  const bool names_file = (option == "json_schema" && !is_inline_schema(word)) ||
                          (option == "grammar" && word.find("::=") == std::string::npos);
  return names_file ? read_text_file(word) : word;
}

}  // namespace impasto::cli

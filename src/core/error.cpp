#include "core/error.hpp"

#include "core/utf8.hpp"

namespace impasto {

std::string quote(std::string_view text) {
  constexpr size_t kMostBytes = 300;
  std::string out = "'";
  while (!text.empty() && out.size() < kMostBytes) {
    const Utf8Char next = decode_utf8(text);
    if (next.status != Utf8Status::valid) {
      for (const char byte : text.substr(0, next.size)) out += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    } else if (next.code_point == '\n') {
      out += "\\n";
    } else if (is_control(next.code_point)) {
      out += fmt::format("\\u{:04x}", static_cast<uint32_t>(next.code_point));
    } else {
      out += text.substr(0, next.size);
    }
    text.remove_prefix(next.size);
  }
  return out + (text.empty() ? "'" : "...'");
}

std::string format_bytes(uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return fmt::format("{:.1f} GB", size / 1e9);
  if (size >= 1e6) return fmt::format("{:.0f} MB", size / 1e6);
  if (size >= 1e3) return fmt::format("{:.0f} kB", size / 1e3);
  return fmt::format("{} bytes", bytes);
}

}  // namespace impasto

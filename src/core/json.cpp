#include "core/json.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/file.hpp"

namespace impasto {

void require_shallow_json(std::string_view text, std::string_view what, ErrorKind kind) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > kMostJsonDepth) {
      fail(kind, "{} nests deeper than the limit of {} levels", what, kMostJsonDepth);
    }
  }
}

Json parse_json(std::string_view text, std::string_view what, ErrorKind kind) {
  require_shallow_json(text, what, kind);
  // The library would take a zero byte for the end, and drop what follows.
  if (const size_t zero = text.find('\0'); zero != std::string_view::npos) {
    fail(kind, "{} is not valid JSON: it has a zero byte at offset {}; save it as UTF-8 text", what, zero);
  }
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);  // the library's own error number
    fail(kind, "{} is not valid JSON: {}", what, quote(reason));
  }
}

Json read_json(const std::filesystem::path& path) {
  constexpr size_t kMostBytes = 64'000'000;
  return parse_json(read_file(path, kMostBytes), quote(path.string()), ErrorKind::bad_checkpoint);
}

}  // namespace impasto

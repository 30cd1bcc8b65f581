#include "server/image_form.hpp"

#include <optional>

#include <fmt/core.h>

#include "server/api_error.hpp"
#include "server/text.hpp"

namespace impasto::server {
namespace {

constexpr size_t kMostParts = 64;
constexpr size_t kMostBoundary = 70;
constexpr size_t kMostHeadBytes = 8192;
constexpr std::string_view kBreak = "\r\n";

[[noreturn]] void refuse(std::string_view problem) {
  throw ApiError(400, fmt::format("the multipart/form-data body cannot be read: {}", problem));
}

/// The value of `name` in a header such as: form-data; name="a;b"; filename=c
std::optional<std::string> parameter_of(std::string_view header, std::string_view name) {
  std::string key;
  std::optional<std::string> value;
  bool is_quoted = false;
  for (size_t i = 0; i < header.size(); ++i) {
    const char c = header[i];
    if (c == '"') {
      is_quoted = !is_quoted;
    } else if (is_quoted) {
      if (c == '\\' && i + 1 < header.size()) ++i;
      (value ? *value : key) += header[i];
    } else if (c == ';') {
      if (lowered(key) == name) return value;
      key.clear();
      value.reset();
    } else if (c == '=' && !value) {
      value.emplace();
    } else if (!is_space(c)) {
      (value ? *value : key) += c;
    }
  }
  return lowered(key) == name ? value : std::nullopt;
}

/// `part` starts with the line break that follows its boundary.
FormPart parse_part(std::string_view part) {
  const size_t head_end = part.substr(0, kMostHeadBytes).find("\r\n\r\n");
  if (head_end == std::string_view::npos) refuse("a part's headers do not end within 8192 bytes");
  const std::string_view head = part.substr(0, head_end);
  const size_t start = lowered(std::string(head)).find("\r\ncontent-disposition:");
  const std::string_view rest = start == std::string::npos ? "" : head.substr(start + kBreak.size());
  std::optional<std::string> name = parameter_of(rest.substr(0, rest.find(kBreak)), "name");
  if (!name) refuse("a part has no name");
  return {std::move(*name), part.substr(head_end + 2 * kBreak.size())};
}

}  // namespace

bool is_form(std::string_view content_type) {
  return lowered(std::string(content_type)).starts_with("multipart/form-data");
}

std::vector<FormPart> parse_form(std::string_view content_type, std::string_view body) {
  const std::string boundary = parameter_of(content_type, "boundary").value_or("");
  if (boundary.empty() || boundary.size() > kMostBoundary)
    refuse("Content-Type needs a boundary of 1 to 70 characters");
  const std::string delimiter = "\r\n--" + boundary;
  const auto take_through = [&](std::string_view end) {
    const size_t size = body.find(end);
    if (size == std::string_view::npos) refuse("it ends before its last boundary");
    const std::string_view taken = body.substr(0, size);
    body.remove_prefix(size + end.size());
    return taken;
  };
  const std::string_view first = std::string_view(delimiter).substr(kBreak.size());
  take_through(body.starts_with(first) ? first : delimiter);
  std::vector<FormPart> parts;
  while (!body.starts_with("--")) {
    if (parts.size() == kMostParts) refuse("it has more than 64 parts");
    parts.push_back(parse_part(take_through(delimiter)));
  }
  return parts;
}

}  // namespace impasto::server

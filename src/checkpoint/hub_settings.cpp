#include "checkpoint/hub_settings.hpp"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>

#include "checkpoint/names.hpp"
#include "core/error.hpp"
#include "core/file.hpp"

namespace impasto {
namespace {

/// The value of the first of these variables that has one.
std::string variable(std::initializer_list<const char*> names, std::string_view fallback = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && !trimmed(value).empty()) return std::string(trimmed(value));
  }
  return std::string(fallback);
}

std::filesystem::path path_variable(std::initializer_list<const char*> names, const std::filesystem::path& fallback) {
  return expand_home(variable(names, fallback.native()));
}

bool flag(std::initializer_list<const char*> names) {
  const std::string value = lowercase(variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::chrono::seconds timeout(const char* name) {
  constexpr uint64_t kDefault = 10;
  constexpr uint64_t kLongest = 86'400;  // libcurl refuses the huge values that people set to mean "never".
  const std::string text = variable({name}, "0");
  uint64_t seconds = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail(ErrorKind::invalid_argument, "{} is {}; set it to a whole number of seconds", name, quote(text));
  }
  return std::chrono::seconds(seconds == 0 ? kDefault : std::min(seconds, kLongest));
}

std::string read_endpoint() {
  std::string endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  if (const std::string lower = lowercase(endpoint); !lower.starts_with("https://") && !lower.starts_with("http://")) {
    fail(ErrorKind::invalid_argument, "HF_ENDPOINT is {}; set it to an address that starts with https:// or http://",
         quote(endpoint));
  }
  return endpoint;
}

std::string read_token(const std::filesystem::path& home) {
  constexpr size_t kMostBytes = 16'000;
  if (flag({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  std::string origin = "HF_TOKEN";
  const std::filesystem::path file = path_variable({"HF_TOKEN_PATH"}, home / "token");
  if (std::error_code absent; token.empty() && is_regular_file(file, absent)) {
    token = trimmed(read_file(file, kMostBytes));
    origin = quote(file.string());
  }
  if (std::ranges::any_of(token, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    fail(ErrorKind::invalid_argument, "{} holds characters that no access token has; copy the token again", origin);
  }
  return token;
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const auto home = path_variable({"HF_HOME"}, path_variable({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  return {.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
          .endpoint = read_endpoint(),
          .token = read_token(home),
          .offline = flag({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
          .use_symlinks = !flag({"HF_HUB_DISABLE_SYMLINKS"}),
          .metadata_timeout = timeout("HF_HUB_ETAG_TIMEOUT"),
          .download_timeout = timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
          .ca_file = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}),
          .ca_folder = variable({"SSL_CERT_DIR"})};
}

}  // namespace impasto

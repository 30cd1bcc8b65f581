#include "server/guard.hpp"

#include <algorithm>

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include "core/error.hpp"
#include "server/api_error.hpp"
#include "server/text.hpp"

namespace impasto::server {
namespace {

std::string without_port(std::string_view host) {
  if (host.starts_with('[')) return std::string(host.substr(1, host.find(']') - 1));
  return lowered(std::string(host.substr(0, host.find(':'))));
}

}  // namespace

void check_host(const HttpHead& head, const ServerOptions& options) {
  const std::string name = without_port(head.header("host"));
  const auto admits = [&](const std::string& allowed) { return allowed == "*" || without_port(allowed) == name; };
  if (!options.api_key.empty() || name.empty() || name == "localhost" || is_ip_address(name)) return;
  if (admits(options.host) || std::ranges::any_of(options.allowed_hosts, admits)) return;
  throw ApiError(
      403, fmt::format("this server does not go by the name {}; start it with --allow-host or --api-key", quote(name)));
}

std::string check_origin(const HttpHead& head, const ServerOptions& options) {
  const std::string origin = lowered(std::string(head.header("origin")));
  const std::string host = lowered(std::string(head.header("host")));
  if (origin.empty() || origin == "http://" + host || origin == "https://" + host) return {};
  for (std::string allowed : options.allowed_origins) {
    if (allowed.ends_with('/')) allowed.pop_back();
    if (allowed == "*" || lowered(allowed) == origin) return lowered(allowed);
  }
  throw ApiError(403,
                 fmt::format("pages from {} may not use this server; start it with --allow-origin", quote(origin)));
}

void check_key(const HttpHead& head, const ServerOptions& options) {
  constexpr std::string_view kScheme = "bearer ";
  if (options.api_key.empty()) return;
  const std::string_view given = head.header("authorization");
  if (lowered(std::string(given.substr(0, kScheme.size()))) == kScheme) {
    // Digests, so that the time taken tells nothing of the key's length either.
    const std::string ours = sha256(options.api_key);
    if (CRYPTO_memcmp(sha256(given.substr(kScheme.size())).data(), ours.data(), ours.size()) == 0) return;
  }
  throw ApiError(401, "the API key is missing or wrong; send it as Authorization: Bearer KEY", {}, "invalid_api_key");
}

std::string sha256(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), reinterpret_cast<uint8_t*>(digest.data()));
  return digest;
}

}  // namespace impasto::server

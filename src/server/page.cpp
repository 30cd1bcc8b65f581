#include "server/page.hpp"

#include <array>

#include <fmt/core.h>
#include <openssl/evp.h>

#include "server/guard.hpp"

namespace impasto::server {
namespace {

constexpr char kPage[] =
#include "playground_html.inc"
    ;

/// A source for each element with this tag.
std::string hashes_of(std::string_view tag) {
  const std::string open = fmt::format("<{}>", tag);
  std::string sources;
  for (std::string_view rest = kPage; rest.find(open) != std::string_view::npos;) {
    rest.remove_prefix(rest.find(open) + open.size());
    const std::string digest = sha256(rest.substr(0, rest.find(fmt::format("</{}>", tag))));
    std::array<char, 45> base64{};
    EVP_EncodeBlock(reinterpret_cast<uint8_t*>(base64.data()), reinterpret_cast<const uint8_t*>(digest.data()),
                    static_cast<int>(digest.size()));
    sources += fmt::format(" 'sha256-{}'", base64.data());
  }
  return sources;
}

}  // namespace

void send_page(Exchange& exchange) {
  static const std::string kPolicy = fmt::format(
      "default-src 'none'; script-src{}; style-src{}; connect-src 'self'; img-src data:; base-uri 'none'; "
      "form-action 'none'; frame-ancestors 'none'",
      hashes_of("script"), hashes_of("style"));
  exchange.add_header("Content-Security-Policy", kPolicy);
  exchange.respond(200, "text/html; charset=utf-8", kPage);
}

}  // namespace impasto::server

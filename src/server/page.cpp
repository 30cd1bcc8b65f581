#include "server/page.hpp"

#include <fmt/core.h>

#include "media/base64.hpp"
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
    sources += fmt::format(" 'sha256-{}'", encode_base64(digest));
  }
  return sources;
}

}  // namespace

void send_page(Exchange& exchange) {
  static const std::string kPolicy = fmt::format(
      "default-src 'none'; script-src{}; style-src{}; connect-src 'self'; img-src data:; media-src data:; "
      "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
      hashes_of("script"), hashes_of("style"));
  exchange.add_header("Content-Security-Policy", kPolicy);
  exchange.respond(200, "text/html; charset=utf-8", kPage);
}

}  // namespace impasto::server

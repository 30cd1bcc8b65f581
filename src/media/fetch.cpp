#include "media/fetch.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include <netinet/in.h>

#include "checkpoint/http.hpp"
#include "core/error.hpp"
#include "media/bytes.hpp"
#include "media/limits.hpp"

namespace impasto {
namespace {

/// The addresses whose first `bits` of 32 are those of `prefix`.
struct Network {
  uint32_t prefix;
  int bits;

  bool holds(uint64_t address) const { return (address ^ prefix) >> (32 - bits) == 0; }
};

constexpr Network ipv4(uint32_t a, uint32_t b, uint32_t c, int bits) { return {a << 24 | b << 16 | c << 8, bits}; }

// From IANA's registries of special-purpose addresses.
constexpr std::array kSpecialIpv4 = {
    ipv4(0, 0, 0, 8),       ipv4(10, 0, 0, 8),     ipv4(100, 64, 0, 10), ipv4(127, 0, 0, 8),    ipv4(169, 254, 0, 16),
    ipv4(172, 16, 0, 12),   ipv4(192, 0, 0, 24),   ipv4(192, 0, 2, 24),  ipv4(192, 168, 0, 16), ipv4(198, 18, 0, 15),
    ipv4(198, 51, 100, 24), ipv4(203, 0, 113, 24), ipv4(224, 0, 0, 3),
};
constexpr Network kGlobalIpv6 = {0x2000'0000, 3};
constexpr std::array kSpecialIpv6 = {Network{0x2001'0000, 23}, Network{0x2001'0DB8, 32}, Network{0x2002'0000, 16}};

template <typename Networks>
bool is_outside(const Networks& networks, uint64_t address) {
  return std::ranges::none_of(networks, [&](const Network& network) { return network.holds(address); });
}

template <typename Address>
std::string_view bytes_of(const Address& address) {
  return {reinterpret_cast<const char*>(&address), sizeof address};
}

std::string without_secrets(std::string_view url) {
  std::string plain(url.substr(0, url.find_first_of("?#")));
  const size_t host = plain.find("//") + 2;
  const size_t at = plain.rfind('@', plain.find('/', host));
  if (at != std::string::npos) plain.erase(host, at + 1 - host);
  return plain;
}

uint64_t announced_size(const HttpResponse& response) {
  const std::string_view text = response.header("content-length");
  uint64_t size = 0;
  std::from_chars(text.data(), text.data() + text.size(), size);
  return size;
}

/// As browsers do, takes a space in an address to mean its escape.
std::string escaped(std::string_view url) { return url_encode(url, "%:/?#[]@!$&'()*+,;=|"); }

}  // namespace

bool is_public_address(const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    return is_outside(kSpecialIpv4, big_endian(bytes_of(reinterpret_cast<const sockaddr_in&>(address).sin_addr), 0, 4));
  }
  if (address.sa_family != AF_INET6) return false;
  const std::string_view bytes = bytes_of(reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
  const bool is_mapped = big_endian(bytes, 0, 8) == 0 && big_endian(bytes, 8, 4) == 0xFFFF;
  const bool is_nat64 = big_endian(bytes, 0, 4) == 0x0064'FF9B && big_endian(bytes, 4, 8) == 0;
  if (is_mapped || is_nat64) return is_outside(kSpecialIpv4, big_endian(bytes, 12, 4));
  const uint64_t first = big_endian(bytes, 0, 4);
  return kGlobalIpv6.holds(first) && is_outside(kSpecialIpv6, first);
}

NamedBytes fetch(MediaKind kind, std::string_view url, const AddressFilter& filter, const ReadCallback& on_read) {
  using namespace std::chrono_literals;
  NamedBytes file{.name = without_secrets(url)};
  const std::string name = quote(file.name);
  HttpRequest request{.url = escaped(url), .time_limit = 120s, .silence_limit = 10s};
  request.on_tick = [&] { on_read(0); };
  request.on_body = [&](const HttpResponse& response, std::string_view piece) {
    check_file_size(kind, std::max<uint64_t>(announced_size(response), file.bytes.size() + piece.size()), name);
    on_read(piece.size());
    file.bytes += piece;
  };
  bool was_barred = false;
  if (filter) {
    request.may_connect = [&](const sockaddr& address) {
      was_barred = !filter(address);
      return !was_barred;
    };
  }

  HubSettings settings = HubSettings::from_environment();
  settings.token.clear();  // Of these, only the certificates apply.
  const HttpResponse response = HttpClient(settings).send(request);
  if (response.ok()) {
    file.bytes.shrink_to_fit();
    return file;
  }
  if (was_barred) {
    fail(ErrorKind::invalid_argument, "{} leads to a private address, which is not allowed here; send a data URI",
         name);
  }
  if (response.status == 0) fail(ErrorKind::network, "cannot fetch {}: {}; check the address", name, response.failure);
  fail(response.status >= 500 ? ErrorKind::network : ErrorKind::not_found,
       "cannot fetch {}: its server answered with status {}; check the address", name, response.status);
}

}  // namespace impasto

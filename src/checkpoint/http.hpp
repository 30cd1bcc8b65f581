#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include <sys/socket.h>

#include "checkpoint/hub_settings.hpp"

namespace impasto {

struct HttpResponse {
  int status = 0;                              ///< 0 when the transfer failed, even part of the way through a body.
  std::map<std::string, std::string> headers;  ///< Names are in lower case. Includes the X- headers of redirects.
  std::string failure;                         ///< Why the transfer failed.
  bool failure_is_lasting = false;

  bool ok() const { return status == 200 || status == 206; }
  std::string_view header(const std::string& name) const;
};

/// The callbacks may throw: the transfer then stops, and the exception comes out of send().
struct HttpRequest {
  std::string url;
  uint64_t first_byte = 0;
  std::chrono::milliseconds time_limit{0};     ///< Over all redirects. 0 is none.
  std::chrono::milliseconds silence_limit{0};  ///< 0 is none.
  /// Takes the body of a successful response. Without it, the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> on_body;
  /// Called about once a second or more, also while nothing arrives.
  std::function<void()> on_tick;
  /// Whether a redirect already says all that is wanted.
  std::function<bool(const HttpResponse&)> suffices;
  /// Is asked before each new connection, with the address that it would go to. With it, no proxy is used.
  std::function<bool(const sockaddr&)> may_connect;
};

/// Keeps connections open between requests. The access token goes only to the endpoint's own scheme, host and port.
class HttpClient {
 public:
  explicit HttpClient(const HubSettings& settings) : settings_(settings) {}

  HttpResponse send(const HttpRequest& request);

 private:
  struct Cleanup {
    void operator()(void* handle) const;
  };

  void reset_handle();
  std::string send_once(const HttpRequest& request, HttpResponse& response);

  const HubSettings& settings_;
  std::unique_ptr<void, Cleanup> handle_;
};

/// "scheme://host:port", without any credentials; "" for a malformed address.
std::string origin_of(const std::string& url);

/// Percent-encodes all but unreserved characters and those in `keep`.
std::string url_encode(std::string_view text, std::string_view keep = "");
std::string url_decode(std::string_view text);

}  // namespace impasto

#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// HTTP/1.1 with a thread for each connection. It keeps Boost to one translation unit.

namespace impasto::server {

struct HttpHead {
  std::string method;
  std::string path;                                         ///< Without the query.
  std::map<std::string, std::string, std::less<>> headers;  ///< By their names in lower case.

  std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

inline constexpr std::string_view kJsonType = "application/json";

using Headers = std::vector<std::pair<std::string_view, std::string>>;

/// The client has closed its connection, or has stopped reading.
class ClientLeft : public std::exception {};

/// Is told how many bytes of a body have arrived, and how many it has at least. It throws to refuse the rest.
using BodyCallback = std::function<void(uint64_t arrived, uint64_t least)>;

/// One request and its response. What is wrong with the request is thrown as an ApiError.
class Exchange {
 public:
  virtual ~Exchange() = default;

  /// Each reads from the client, and may be called once.
  virtual HttpHead read_head() = 0;
  virtual std::string read_body(const BodyCallback& on_growth) = 0;

  /// For the response that is yet to begin. The value must not come from the client.
  virtual void add_header(std::string_view name, std::string value) = 0;
  virtual void respond(int status, std::string_view content_type, std::string_view body) = 0;

  /// Sends part of a stream of server-sent events; the first part begins a response of status 200.
  virtual void send_events(std::string_view text, bool is_last) = 0;
  virtual bool is_streaming() const = 0;

  /// Throws ClientLeft if so. It does not wait.
  virtual void check_client() = 0;
};

class HttpHandler {
 public:
  virtual ~HttpHandler() = default;
  /// The connection is closed unless this reads a whole request and sends a whole response.
  virtual void handle(Exchange& exchange) = 0;
};

struct HttpLimits {
  size_t connections = 0;
  std::chrono::milliseconds timeout{};  ///< For silence between requests, for a head, a body, and each write.
};

class HttpServer {
 public:
  HttpServer(const std::string& host, int port, const HttpLimits& limits);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  const std::string& url() const;
  bool is_loopback() const;

  /// The handler must live until close().
  void start(HttpHandler& handler);
  /// Breaks every connection, and waits for their threads.
  void close();

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

bool is_ip_address(const std::string& text);

}  // namespace impasto::server

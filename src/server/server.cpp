#include "impasto/server.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "server/service.hpp"

namespace impasto {
namespace {

void require_within(std::string_view name, double value, double least, double most) {
  if (value >= least && value <= most) return;
  fail(ErrorKind::invalid_argument, "{} must be between {} and {}, not {}", name, least, most, value);
}

server::HttpLimits checked_limits(const ServerOptions& options) {
  require_within("port", options.port, 0, 65535);
  require_within("max_running", options.max_running, 1, 4096);
  require_within("max_queued", options.max_queued, 0, 4096);
  require_within("max_request_tokens", options.max_request_tokens, 0, 1e9);
  require_within("max_body_bytes", static_cast<double>(options.max_body_bytes), 1, 1e9);
  require_within("max_media_bytes", static_cast<double>(options.max_media_bytes), 1, 1e9);
  if (options.max_total_media_bytes < options.max_media_bytes) {
    fail(ErrorKind::invalid_argument, "max_total_media_bytes must be at least max_media_bytes, {}; raise it",
         options.max_media_bytes);
  }
  require_within("client_timeout", options.client_timeout, 0.01, 86400);
  require_within("cached_conversations", options.cached_conversations, 0, 4096);
  check_option_values(options.defaults);
  if (options.host.empty()) fail(ErrorKind::invalid_argument, "the host is empty; give an address, such as 127.0.0.1");
  if (std::ranges::any_of(options.api_key, [](char c) { return c <= ' ' || c > '~'; })) {
    fail(ErrorKind::invalid_argument, "the API key must be printable ASCII with no spaces, as a header carries it");
  }

  constexpr int kSpareConnections = 256;  // idle ones, and those that are to be refused or only ask for /health
  return {.connections = static_cast<size_t>(options.max_running + options.max_queued + kSpareConnections),
          .timeout = std::chrono::milliseconds(static_cast<int64_t>(options.client_timeout * 1e3))};
}

}  // namespace

struct Server::State {
  explicit State(ServerOptions given)
      : options(std::move(given)), http(options.host, options.port, checked_limits(options)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { drain({}); }

  void drain(std::chrono::milliseconds patience) {
    if (service) service->admission().drain(patience);
    http.close();
  }

  template <typename... Served>
  void start(const Served&... served) {
    if (service) fail(ErrorKind::invalid_argument, "the server has been started already; make another");
    http.start(service.emplace(served..., options));
  }

  ServerOptions options;
  server::HttpServer http;
  std::optional<server::Service> service;
};

Server::Server(ServerOptions options) : state_(std::make_unique<State>(std::move(options))) {}
Server::Server(Server&&) noexcept = default;
Server& Server::operator=(Server&&) noexcept = default;
Server::~Server() = default;

std::string Server::url() const { return state_->http.url(); }

bool Server::is_loopback() const { return state_->http.is_loopback(); }

void Server::start(const Model& model) { state_->start(model); }

void Server::start(const image::Pipeline& pipeline, const image::Request& defaults) {
  state_->start(pipeline, defaults);
}

void Server::drain(std::chrono::milliseconds patience) { state_->drain(patience); }

}  // namespace impasto

#include "server/http.hpp"

#include <array>
#include <atomic>
#include <list>
#include <optional>
#include <thread>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/local/connect_pair.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <poll.h>

#include "core/error.hpp"
#include "server/api_error.hpp"
#include "server/text.hpp"

namespace impasto::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr uint32_t kMostHeadBytes = 32'000;

/// False if the deadline passed, or `closing` became readable, before `descriptor` was ready.
bool wait_for(int descriptor, int16_t events, int closing, Clock::time_point deadline) {
  for (auto now = Clock::now(); now < deadline; now = Clock::now()) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(std::min<Clock::duration>(deadline - now, 1h));
    std::array<pollfd, 2> watched = {{{descriptor, events, 0}, {closing, POLLIN, 0}}};
    if (poll(watched.data(), watched.size(), static_cast<int>(left.count())) > 0) return watched[1].revents == 0;
  }
  return false;
}

/// A blocking stream with a deadline, which Asio offers only for asynchronous calls.
class TimedStream {
 public:
  TimedStream(tcp::socket socket, int closing) : socket_(std::move(socket)), closing_(closing) {
    socket_.non_blocking(true);
    socket_.set_option(tcp::no_delay(true));
  }

  void expire_after(Clock::duration time) { deadline_ = Clock::now() + time; }
  bool await(int16_t events) { return wait_for(socket_.native_handle(), events, closing_, deadline_); }

  template <typename Buffers>
  size_t read_some(const Buffers& buffers, error_code& error) {
    while (await(POLLIN)) {
      const size_t size = socket_.read_some(buffers, error);
      if (error != asio::error::would_block) return size;
    }
    error = asio::error::timed_out;
    return 0;
  }

  /// Beast asks for it, and never calls it.
  template <typename Buffers>
  size_t read_some(const Buffers& buffers);

  void write(std::string_view text) {
    while (!text.empty()) {
      error_code error;
      text.remove_prefix(socket_.write_some(asio::buffer(text.data(), text.size()), error));
      if (error == asio::error::would_block ? !await(POLLOUT) : error.failed()) throw ClientLeft();
    }
  }

  bool has_ended() {
    char byte = 0;
    error_code error;
    socket_.receive(asio::buffer(&byte, 1), tcp::socket::message_peek, error);
    return error.failed() && error != asio::error::would_block;
  }

  /// To close with unread data would reset the connection, and the client might never see the response.
  void linger() {
    socket_.shutdown(tcp::socket::shutdown_send);
    expire_after(2s);
    std::array<char, 16384> unwanted{};
    for (error_code error; !error;) read_some(asio::buffer(unwanted), error);
  }

 private:
  tcp::socket socket_;
  int closing_;
  Clock::time_point deadline_;
};

std::string head_of(int status, std::string_view content_type, const Headers& headers) {
  const auto reason = http::obsolete_reason(http::int_to_status(status));
  std::string head = fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\n", status,
                                 std::string_view(reason.data(), reason.size()), content_type);
  for (const auto& [name, value] : headers) head += fmt::format("{}: {}\r\n", name, value);
  return head + "Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n\r\n";
}

class SocketExchange final : public Exchange {
 public:
  SocketExchange(TimedStream& stream, boost::beast::flat_buffer& buffer, const HttpLimits& limits)
      : stream_(&stream), buffer_(&buffer), limits_(&limits) {
    parser_.header_limit(kMostHeadBytes);
    parser_.body_limit(UINT64_MAX);  // read_body's caller has one
  }

  bool can_continue() const { return is_answered_ && keeps_alive_; }

  HttpHead read_head() override {
    error_code error;
    stream_->expire_after(limits_->timeout);
    http::read_header(*stream_, *buffer_, parser_, error);
    check(error);
    const auto& request = parser_.get();
    if (request.count(http::field::transfer_encoding) > 0 && !parser_.chunked()) {
      throw ApiError(400, "the only Transfer-Encoding that is understood is chunked");
    }
    const std::string target(request.target());
    HttpHead head{std::string(request.method_string()), target.substr(0, target.find('?'))};
    for (const auto& field : request) {
      std::string& value = head.headers[lowered(std::string(field.name_string()))];
      value += (value.empty() ? "" : ", ") + std::string(field.value());
    }
    is_head_ = head.method == "HEAD";
    keeps_alive_ = parser_.is_done() && parser_.keep_alive();
    return head;
  }

  std::string read_body(const BodyCallback& on_growth) override {
    const uint64_t announced = parser_.content_length().value_or(0);
    on_growth(0, announced);
    stream_->expire_after(limits_->timeout);
    if (!parser_.is_done() && boost::beast::iequals(parser_.get()[http::field::expect], "100-continue")) {
      stream_->write("HTTP/1.1 100 Continue\r\n\r\n");
    }
    while (!parser_.is_done()) {
      error_code error;
      http::read_some(*stream_, *buffer_, parser_, error);
      check(error);
      const uint64_t arrived = parser_.get().body().size();
      on_growth(arrived, std::max(arrived, announced));
    }
    keeps_alive_ = parser_.keep_alive();
    return std::move(parser_.get().body());
  }

  void add_header(std::string_view name, std::string value) override { headers_.emplace_back(name, std::move(value)); }

  void respond(int status, std::string_view content_type, std::string_view body) override {
    add_header("Content-Length", std::to_string(body.size()));
    send(take_head(status, content_type).append(is_head_ ? "" : body));
    is_answered_ = true;
  }

  void send_events(std::string_view text, bool is_last) override {
    const bool has_chunks = parser_.get().version() >= 11;
    std::string bytes;
    if (!std::exchange(is_streaming_, true)) {
      keeps_alive_ = keeps_alive_ && has_chunks;
      if (has_chunks) add_header("Transfer-Encoding", "chunked");
      add_header("X-Accel-Buffering", "no");
      bytes = take_head(200, "text/event-stream; charset=utf-8");
    }
    bytes += has_chunks && !text.empty() ? fmt::format("{:x}\r\n{}\r\n", text.size(), text) : std::string(text);
    send(has_chunks && is_last ? bytes + "0\r\n\r\n" : bytes);
    is_answered_ = is_last;
  }

  bool is_streaming() const override { return is_streaming_; }

  void check_client() override {
    if (stream_->has_ended()) throw ClientLeft();
  }

 private:
  static void check(const error_code& error) {
    if (!error) return;
    if (error == asio::error::timed_out) throw ApiError(408, "the request did not arrive in time; send it again");
    if (error == http::error::header_limit) {
      throw ApiError(431, fmt::format("the headers are over the limit of {} bytes", kMostHeadBytes));
    }
    const bool is_malformed = error.category() == http::make_error_code(http::error::bad_method).category();
    if (!is_malformed || error == http::error::end_of_stream) throw ClientLeft();
    throw ApiError(400, "the request is not valid HTTP/1.1: " + error.message());
  }

  std::string take_head(int status, std::string_view content_type) {
    add_header("Connection", keeps_alive_ ? "keep-alive" : "close");
    return head_of(status, content_type, headers_);
  }

  void send(std::string_view bytes) {
    stream_->expire_after(limits_->timeout);
    stream_->write(bytes);
  }

  TimedStream* stream_;
  boost::beast::flat_buffer* buffer_;
  const HttpLimits* limits_;
  http::request_parser<http::string_body> parser_;
  Headers headers_;
  bool is_head_ = false;
  bool keeps_alive_ = false;
  bool is_streaming_ = false;
  bool is_answered_ = false;
};

void converse(TimedStream& stream, HttpHandler& handler, const HttpLimits& limits) {
  boost::beast::flat_buffer buffer(4 * kMostHeadBytes);
  buffer.reserve(kMostHeadBytes / 2);
  while (true) {
    stream.expire_after(limits.timeout);
    if (buffer.size() == 0 && (!stream.await(POLLIN) || stream.has_ended())) return;
    SocketExchange exchange(stream, buffer, limits);
    handler.handle(exchange);
    if (exchange.can_continue()) continue;
    stream.linger();
    return;
  }
}

void turn_away(TimedStream& stream) {
  const std::string body = ApiError(503, "the server has too many connections; try again soon").to_json();
  const Headers headers = {
      {"Content-Length", std::to_string(body.size())}, {"Retry-After", "1"}, {"Connection", "close"}};
  stream.write(head_of(503, kJsonType, headers) + body);
}

}  // namespace

class HttpServer::Listener {
 public:
  Listener(const std::string& host, int port, const HttpLimits& limits) : limits_(limits) {
    try {
      asio::local::connect_pair(closer_, closing_);
      const auto found = tcp::resolver(context_).resolve(host, std::to_string(port), tcp::resolver::numeric_service);
      acceptor_ = tcp::acceptor(context_, found.begin()->endpoint());
      acceptor_.non_blocking(true);
    } catch (const boost::system::system_error& error) {
      fail(ErrorKind::invalid_argument, "cannot listen on port {} of {}: {}; choose another --port or --host", port,
           quote(host), error.code().message());
    }
    const tcp::endpoint local = acceptor_.local_endpoint();
    const std::string address = local.address().to_string();
    url = fmt::format("http://{}:{}", local.address().is_v6() ? "[" + address + "]" : address, local.port());
    is_loopback = local.address().is_loopback();
  }

  void start(HttpHandler& handler) {
    accepting_ = std::thread([this, &handler] {
      while (wait_for(acceptor_.native_handle(), POLLIN, closing_.native_handle(), Clock::time_point::max())) {
        join_finished();
        accept(handler);
      }
    });
  }

  void close() {
    closer_.close();
    if (accepting_.joinable()) accepting_.join();
    acceptor_.close();
    for (Connection& connection : connections_) connection.thread.join();
    connections_.clear();
  }

  std::string url;
  bool is_loopback = false;

 private:
  struct Connection {
    std::thread thread;
    std::atomic<bool> is_over = false;
  };

  void join_finished() {
    connections_.remove_if([](Connection& connection) {
      if (!connection.is_over) return false;
      connection.thread.join();
      return true;
    });
  }

  void accept(HttpHandler& handler) {
    try {
      TimedStream stream(acceptor_.accept(), closing_.native_handle());
      if (connections_.size() >= limits_.connections) {
        turn_away(stream);
        return;
      }
      std::list<Connection> added(1);
      added.front().thread = std::thread(&Listener::serve, this, std::move(stream), &handler, &added.front());
      connections_.splice(connections_.end(), added);
    } catch (const std::exception&) {
      std::this_thread::sleep_for(1ms);  // the client has left, or descriptors or threads have run out for now
    }
  }

  void serve(TimedStream stream, HttpHandler* handler, Connection* connection) const {
    try {
      converse(stream, *handler, limits_);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): nothing more can be said to this client
    }
    connection->is_over = true;
  }

  HttpLimits limits_;
  asio::io_context context_;
  tcp::acceptor acceptor_{context_};
  // Closing the first makes the second readable, which ends every wait.
  asio::local::stream_protocol::socket closer_{context_};
  asio::local::stream_protocol::socket closing_{context_};
  std::thread accepting_;
  std::list<Connection> connections_;
};

HttpServer::HttpServer(const std::string& host, int port, const HttpLimits& limits)
    : listener_(std::make_unique<Listener>(host, port, limits)) {}

HttpServer::~HttpServer() { close(); }

const std::string& HttpServer::url() const { return listener_->url; }

bool HttpServer::is_loopback() const { return listener_->is_loopback; }

void HttpServer::start(HttpHandler& handler) { listener_->start(handler); }

void HttpServer::close() { listener_->close(); }

bool is_ip_address(const std::string& text) {
  error_code error;
  asio::ip::make_address(text, error);
  return !error;
}

}  // namespace impasto::server

#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "impasto/image.hpp"
#include "impasto/model.hpp"

namespace impasto {

/// docs/server.md describes each field.
struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8080;                       ///< 0 takes a free one.
  std::vector<std::string> model_names;  ///< What clients may call the model. Without one, its type.
  GenerationOptions defaults;            ///< For what a request leaves out.
  bool music = false;                    ///< Serves the planner's modes too.

  std::string api_key;
  std::vector<std::string> allowed_hosts;
  std::vector<std::string> allowed_origins;

  int max_running = 64;
  int max_queued = 256;
  int max_request_tokens = 0;  ///< Of a prompt and its reply. 0 is the model's context.
  uint64_t max_body_bytes = 4'000'000;
  double client_timeout = 60;    ///< In seconds.
  int cached_conversations = 8;  ///< 0 turns the prefix cache off for every request; other numbers are alike.

  NoticeCallback log;  ///< Takes a line for each request, on any thread.

  /// What a client may have the server read. Data URIs are always taken.
  MediaAccess media_access{.files = false, .urls = true, .private_addresses = false};
  uint64_t max_media_bytes = 64'000'000;  ///< Of one request's files, inline or fetched. They do not count as its body.
  uint64_t max_total_media_bytes = 512'000'000;  ///< Of all requests in progress.
};

/// A model behind OpenAI's HTTP API.
class Server {
 public:
  /// Takes the port, so that one in use is known before a model is loaded. Clients wait until start().
  explicit Server(ServerOptions options);
  Server(Server&&) noexcept;
  Server& operator=(Server&&) noexcept;
  /// Cancels the requests in progress.
  ~Server();

  std::string url() const;
  bool is_loopback() const;

  /// Begins to answer, on threads of its own. It may be called once.
  void start(const Model& model);
  /// The same for an image model. `defaults` is for what a request leaves out; its prompt is not used.
  void start(const image::Pipeline& pipeline, const image::Request& defaults = {});

  /// Refuses new requests, lets those in progress finish, and closes. Any that outlast `patience` get an error.
  void drain(std::chrono::milliseconds patience);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace impasto

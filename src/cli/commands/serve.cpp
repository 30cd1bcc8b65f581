#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <mutex>

#include <unistd.h>

#include "cli/console.hpp"
#include "cli/generation_flags.hpp"
#include "cli/image_commands.hpp"
#include "cli/load_flags.hpp"
#include "core/error.hpp"
#include "impasto/server.hpp"

namespace impasto::cli {
namespace {

constexpr const char* kKeyVariable = "IMPASTO_API_KEY";

struct ServeCommand {
  LoadOptions load;
  ServerOptions server;
  std::optional<std::string> api_key;
  int drain_seconds = 30;
  bool quiet = false;
};

std::array<int, 2> signal_pipe;

void on_stop_signal(int /*signal*/) {
  static_cast<void>(std::signal(SIGINT, SIG_DFL));  // a second Ctrl-C ends the process at once
  const char byte = 0;
  [[maybe_unused]] const ssize_t written = write(signal_pipe[1], &byte, 1);
}

void catch_stop_signals() {
  if (pipe(signal_pipe.data()) != 0) fail(ErrorKind::out_of_resources, "no file descriptor is left; raise ulimit -n");
  for (const int signal : {SIGINT, SIGTERM}) static_cast<void>(std::signal(signal, on_stop_signal));
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));  // whoever reads the log may leave
}

void wait_for_stop_signal() {
  char byte = 0;
  while (read(signal_pipe[0], &byte, 1) < 0 && errno == EINTR) {
  }
}

void log_line(std::string_view line) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  print_aside(fmt::format("{}\n", line));
}

/// An empty one is more likely a script's unset variable than a wish for no key.
std::string api_key_of(const ServeCommand& command) {
  const char* key = command.api_key ? command.api_key->c_str() : std::getenv(kKeyVariable);
  if (key == nullptr) return {};
  if (*key == '\0')
    fail(ErrorKind::invalid_argument, "the API key is empty; give one, or neither --api-key nor {}", kKeyVariable);
  return key;
}

/// Nothing if the source holds an image model.
std::optional<Model> load_language_model(const LoadOptions& options) {
  try {
    return Model::load(options);
  } catch (const Error& error) {
    if (!image::is_pipeline_error(error)) throw;
    return std::nullopt;
  }
}

/// Returns the device.
std::string start(Server& server, const Flags& flags, const LoadOptions& options) {
  if (const std::optional<Model> model = wants_image(flags) ? std::nullopt : load_language_model(options)) {
    catch_stop_signals();
    server.start(*model);
    return model->info().device;
  }
  const image::Request defaults = read_image_defaults(flags);
  const image::Pipeline pipeline = image::Pipeline::load(options, &defaults);
  catch_stop_signals();
  server.start(pipeline, defaults);
  return pipeline.info().device;
}

int run(const Flags& flags, ServeCommand command) {
  ServerOptions& options = command.server;
  if (command.drain_seconds < 0) fail(ErrorKind::invalid_argument, "--drain-timeout must not be negative");
  if (options.model_names.empty()) options.model_names = {command.load.source.model};
  if (!command.quiet) options.log = log_line;
  options.api_key = api_key_of(command);
  Server server(options);
  if (!server.is_loopback() && options.api_key.empty()) {
    print_aside("Warning: anyone who can reach this address can use the model; set --api-key\n");
  }

  attach_console(command.load.source, !command.quiet);
  const std::string device = start(server, flags, command.load);
  print_result(fmt::format("Serving {} ({}) at {}\n", quote(options.model_names.front()), device, server.url()));
  wait_for_stop_signal();
  if (!command.quiet) log_line("Finishing the requests in progress; Ctrl-C ends them");
  server.drain(std::chrono::seconds(command.drain_seconds));
  return 0;
}

void add_limit_flags(const Flags& flags, ServerOptions& server) {
  flags.value("--max-running", server.max_running, "The most replies that are written at once").shows_default();
  flags.value("--max-queued", server.max_queued, "How many more may wait; the rest get 429").shows_default();
  flags.value("--max-request-tokens", server.max_request_tokens, "Of a prompt and its reply; 0 is the model's context");
  flags.bytes("--max-body-bytes", server.max_body_bytes, "The largest request, besides its media").shows_default();
  flags.value("--client-timeout", server.client_timeout, "Seconds to wait for a client to send or read")
      .shows_default();
  flags.value("--cached-conversations", server.cached_conversations, "0 turns the prefix cache off for every request")
      .shows_default();
}

void add_media_flags(const Flags& flags, ServerOptions& server) {
  flags.bytes("--max-media-bytes", server.max_media_bytes,
              "Of one request's pictures, videos and sounds (default: 64MB)");
  flags.bytes("--max-total-media-bytes", server.max_total_media_bytes, "Of all requests in progress (default: 512MB)");
  flags.toggle("--media-urls,!--no-media-urls", server.media_access.urls,
               "Fetches media from public URLs (the default)");
  flags.toggle("--allow-private-media", server.media_access.private_addresses,
               "Also from this machine and private networks");
  flags.toggle("--allow-media-files", server.media_access.files, "Lets clients name any media file that it can read");
}

void define(const Flags& flags) {
  const auto command = std::make_shared<ServeCommand>();
  ServerOptions& server = command->server;
  flags.value("--host", server.host, "The address to listen on; 0.0.0.0 is all").shows_default();
  flags.value("--port", server.port, "0 takes a free one").shows_default();
  flags.words("--served-model-name", Words::many, "What clients call the model (default: as --model)").takes("NAME");
  flags.value("--api-key", command->api_key, fmt::format("What clients must send (default: ${})", kKeyVariable));
  flags.words("--allow-host", Words::many, "Names by which it is reached, when it has no key; * is any").takes("NAME");
  flags.words("--allow-origin", Words::many, "Web pages that may use it; * is any").takes("URL");
  flags.toggle("--music", server.music, "Also serves the modes of a music planner");
  add_limit_flags(flags, server);
  add_media_flags(flags, server);
  flags.value("--drain-timeout", command->drain_seconds, "Seconds that requests get after SIGTERM").shows_default();
  flags.toggle("--quiet", command->quiet, "Logs no requests");
  flags.toggle("--random-weights", command->load.random_weights, "For timing: reads only the config and the tokenizer");
  add_load_flags(flags, command->load);
  add_reuse_flags(flags, command->load);
  add_generation_flags(flags);
  add_image_flags(flags, ImageUse::serving);
  flags.runs([=] {
    if (wants_image(flags)) choose_image_model(flags, command->load.source);
    command->server.model_names = flags.given("--served-model-name");
    command->server.allowed_hosts = flags.given("--allow-host");
    command->server.allowed_origins = flags.given("--allow-origin");
    if (!wants_image(flags)) command->server.defaults = read_generation_flags(flags);
    return run(flags, *command);
  });
}

const Command kCommand("serve", "Answers OpenAI's API and shows a playground; generation flags set the defaults",
                       define);

}  // namespace
}  // namespace impasto::cli

#include "server/service.hpp"

#include <algorithm>
#include <array>
#include <ctime>

#include <fmt/format.h>

#include "checkpoint/http.hpp"
#include "core/error.hpp"
#include "core/stopwatch.hpp"
#include "impasto/prefix_cache.hpp"
#include "server/guard.hpp"
#include "server/image_form.hpp"
#include "server/music.hpp"
#include "server/page.hpp"

namespace impasto::server {
namespace {

constexpr int kClientLeft = 499;  // as nginx logs it

/// A proxy may set the header for its users. A tenant in the body can then only divide that one's cache further.
std::string tenant_of(const HttpHead& head, const std::string& in_body) {
  std::string_view header = head.header("x-apc-tenant");
  if (header.empty()) header = head.header("x-tenant-id");
  return fmt::format("{}{}{}", header, header.empty() || in_body.empty() ? "" : "\n", in_body);
}

void answer_preflight(Exchange& exchange) {
  exchange.add_header("Access-Control-Allow-Methods", "GET, POST");
  exchange.add_header("Access-Control-Allow-Headers", "Authorization, *");
  exchange.respond(200, "text/plain", "");
}

}  // namespace

Service::Service(ServerOptions options, const std::string& usual_name)
    : options_(std::move(options)),
      started_(std::time(nullptr)),
      admission_(options_.max_running + options_.max_queued),
      media_budget_(options_.max_total_media_bytes) {
  if (options_.model_names.empty()) options_.model_names = {usual_name};
}

Service::Service(const Model& model, ServerOptions options) : Service(std::move(options), model.info().model_type) {
  text_ = std::make_unique<Text>(model, options_, metrics_);
  if (options_.music) planner_.emplace(model);
}

Service::Service(const image::Pipeline& pipeline, const image::Request& defaults, ServerOptions options)
    : Service(std::move(options), pipeline.info().variant) {
  images_ = std::make_unique<Images>(pipeline, defaults, options_);
}

Service::Text& Service::text() const {
  if (!text_) throw ApiError(404, "this server's model makes images; use /v1/images/generations or /v1/images/edits");
  return *text_;
}

const Images& Service::images() const {
  if (!images_) throw ApiError(404, "this server's model writes text; for images, serve an image model");
  return *images_;
}

std::string Service::describe_model(const std::string& name) const {
  if (images_) return images_->describe(name, started_);
  return model_json(name, text_->model.info(), text_->completions.context(), started_);
}

bool Service::caches_prefixes() const {
  return options_.cached_conversations > 0 && !options_.defaults.no_prefix_cache;
}

const Service::Route* Service::find_route(std::string_view path) {
  static constexpr auto kRoutes = std::to_array<Route>({
      {"GET", "/", &Service::page, false},
      {"GET", "/health", &Service::health, false},
      {"GET", "/version", &Service::version},
      {"GET", "/metrics", &Service::metrics},
      {"GET", "/v1/models", &Service::list_models},
      {"GET", "/v1/models/*", &Service::show_model},
      {"GET", "/v1/cache/stats", &Service::describe_cache},
      {"POST", "/v1/cache/reset", &Service::clear_cache},
      {"POST", "/v1/chat/completions", &Service::chat},
      {"POST", "/v1/completions", &Service::complete},
      {"POST", "/v1/music/*", &Service::plan_music},
      {"POST", "/v1/images/generations", &Service::generate_images},
      {"POST", "/v1/images/edits", &Service::edit_images},
  });
  for (const Route& route : kRoutes) {
    const std::string_view stem = route.path.substr(0, route.path.find('*'));
    if (stem == route.path ? path == stem : path.starts_with(stem)) return &route;
  }
  return nullptr;
}

void Service::handle(Exchange& exchange) {
  const Stopwatch clock;
  Call call{exchange, Upload(exchange, options_, media_budget_, [&call] {
              call.ticket->check();
              call.exchange.check_client();
            })};
  std::optional<ApiError> failure;
  int status = 200;
  try {
    dispatch(call);
  } catch (const ClientLeft&) {
    status = kClientLeft;
  } catch (const std::exception& error) {
    failure = ApiError::from(error);
    status = failure->status();
  }
  metrics_.count_request(call.route, status);
  if (options_.log && (call.ticket || failure)) {
    const std::string cause = status == 500 ? " " + quote(failure->what()) : "";
    options_.log(fmt::format("{} {} {:.3f} s{}", call.route, status, clock.seconds(), cause));
  }
  if (failure) refuse(exchange, *failure);
}

void Service::dispatch(Call& call) {
  const HttpHead& head = call.head = call.exchange.read_head();
  const Route* route = find_route(head.path);
  if (route != nullptr) call.route = route->path;
  check_host(head, options_);
  if (std::string origin = check_origin(head, options_); !origin.empty()) {
    call.exchange.add_header("Access-Control-Allow-Origin", std::move(origin));
  }
  if (route == nullptr) {
    throw ApiError(404, fmt::format("there is nothing at {}; a client's base URL ends with /v1", quote(head.path)));
  }
  if (head.method == "OPTIONS") {
    answer_preflight(call.exchange);
    return;
  }
  if (route->needs_key) check_key(head, options_);
  if ((head.method == "HEAD" ? "GET" : head.method) != route->method) {
    call.exchange.add_header("Allow", std::string(route->method));
    throw ApiError(405, fmt::format("{} takes {}, not {}", route->path, route->method, quote(head.method)));
  }
  if (route->path.ends_with('*')) call.rest = url_decode(head.path.substr(route->path.size() - 1));
  (this->*route->answer)(call);
}

void Service::refuse(Exchange& exchange, const ApiError& error) {
  if (exchange.is_streaming()) {
    exchange.send_events(to_event(error.to_json()), true);
    return;
  }
  if (error.may_pass()) exchange.add_header("Retry-After", "1");
  if (error.status() == 401) exchange.add_header("WWW-Authenticate", "Bearer");
  exchange.respond(error.status(), kJsonType, error.to_json());
}

// The body comes first, so that a slow client holds no place in the queue.
Field Service::admit(Call& call, bool takes_media) {
  const std::string body = takes_media ? call.upload.read_json_with_media() : call.upload.read_body();
  call.ticket.emplace(admission_);
  return Field::parse(body);
}

// NOLINTBEGIN(readability-convert-member-functions-to-static,readability-make-member-function-const): routes are alike
void Service::page(Call& call) {
  if (text_) {
    send_page(call.exchange);
  } else {
    call.exchange.respond(200, "text/plain",
                          "This server makes images: POST /v1/images/generations or /v1/images/edits\n");
  }
}

void Service::health(Call& call) {
  admission_.check_open();
  call.exchange.respond(200, kJsonType, R"({"status":"ok"})");
}

void Service::version(Call& call) { call.exchange.respond(200, kJsonType, R"({"version":")" IMPASTO_VERSION R"("})"); }
// NOLINTEND(readability-convert-member-functions-to-static,readability-make-member-function-const)

void Service::metrics(Call& call) {
  call.exchange.respond(
      200, "text/plain; version=0.0.4; charset=utf-8",
      text_ ? metrics_.to_text(text_->model.metrics()) : metrics_.to_text(images_->pipeline().metrics()));
}

void Service::list_models(Call& call) {
  std::vector<std::string> models;
  models.reserve(options_.model_names.size());
  for (const std::string& name : options_.model_names) models.push_back(describe_model(name));
  call.exchange.respond(200, kJsonType, fmt::format(R"({{"object":"list","data":[{}]}})", fmt::join(models, ",")));
}

void Service::show_model(Call& call) {
  call.exchange.respond(200, kJsonType, describe_model(served_name(call.rest, options_)));
}

void Service::describe_cache(Call& call) {
  const std::string members = PrefixCache::of(text().model)->statistics().to_json().substr(1);
  call.exchange.respond(200, kJsonType, fmt::format(R"({{"enabled":{},{})", caches_prefixes(), members));
}

void Service::clear_cache(Call& call) {
  call.upload.read_body();
  PrefixCache::of(text().model)->clear();
  call.exchange.respond(200, kJsonType, fmt::format(R"({{"enabled":{},"status":"cleared"}})", caches_prefixes()));
}

void Service::chat(Call& call) {
  const Model& model = text().model;
  // A statement of its own, so that the body is freed before the reply is written.
  CompletionRequest request = read_chat_request(admit(call, !model.info().media.empty()), call.upload, model, options_);
  answer(call, std::move(request));
}

void Service::complete(Call& call) {
  const Model& model = text().model;
  answer(call, read_text_request(admit(call), model, options_));
}

void Service::plan_music(Call& call) {
  if (!planner_) throw ApiError(404, "this server plans no music; start it with --music and a planner for its model");
  Field body = admit(call);
  served_name(body.take_text("model"), options_);
  answer_music(*planner_, call.rest, std::move(body), call.exchange, *call.ticket);
}

void Service::answer(Call& call, CompletionRequest request) {
  request.options.apc_tenant = tenant_of(call.head, request.options.apc_tenant);
  call.ticket->grow_to(request.replies());
  text().completions.answer(request, call.exchange, *call.ticket);
}

void Service::generate_images(Call& call) {
  const Images& served = images();
  answer(call, served.read_generation(admit(call)));
}

void Service::edit_images(Call& call) {
  const Images& served = images();
  const std::string_view type = call.head.header("content-type");
  ImageOrder order;
  if (is_form(type)) {
    const std::string body = call.upload.read_body_with_media();
    call.ticket.emplace(admission_);
    order = served.read_edit_form(type, body, call.upload);
  } else {
    order = served.read_edit(admit(call, true), call.upload);
  }
  answer(call, std::move(order));
}

void Service::answer(Call& call, ImageOrder order) {
  const Stopwatch clock;
  images().answer(std::move(order), call.exchange, *call.ticket);
  metrics_.time_completion(clock.seconds());
}

}  // namespace impasto::server

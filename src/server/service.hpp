#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "impasto/music.hpp"
#include "impasto/server.hpp"
#include "server/admission.hpp"
#include "server/api_error.hpp"
#include "server/completions.hpp"
#include "server/http.hpp"
#include "server/images.hpp"
#include "server/metrics.hpp"
#include "server/upload.hpp"

namespace impasto::server {

/// The endpoints, and all that every request goes through on its way to one.
class Service final : public HttpHandler {
 public:
  Service(const Model& model, ServerOptions options);
  Service(const image::Pipeline& pipeline, const image::Request& defaults, ServerOptions options);

  void handle(Exchange& exchange) override;
  Admission& admission() { return admission_; }

 private:
  struct Call {
    Exchange& exchange;
    Upload upload;
    HttpHead head;
    std::string rest;                         // of the path, after a route that ends with *
    std::string_view route = "other";         // for logs and metrics, in place of the client's own text
    std::optional<Admission::Ticket> ticket;  // held until the response is sent, even an error
  };

  struct Route {
    std::string_view method;
    std::string_view path;
    void (Service::*answer)(Call&);
    bool needs_key = true;
  };

  /// What serves a language model.
  struct Text {
    Text(const Model& served, const ServerOptions& options, Metrics& metrics)
        : model(served), completions(served, options, metrics) {}

    Model model;
    Completions completions;
  };

  Service(ServerOptions options, const std::string& usual_name);

  /// Each throws if the model is of the other kind.
  Text& text() const;
  const Images& images() const;
  std::string describe_model(const std::string& name) const;
  bool caches_prefixes() const;

  static const Route* find_route(std::string_view path);
  void dispatch(Call& call);
  static void refuse(Exchange& exchange, const ApiError& error);
  Field admit(Call& call, bool takes_media = false);

  void page(Call& call);
  void health(Call& call);
  void version(Call& call);
  void metrics(Call& call);
  void list_models(Call& call);
  void show_model(Call& call);
  void describe_cache(Call& call);
  void clear_cache(Call& call);
  void chat(Call& call);
  void complete(Call& call);
  void plan_music(Call& call);
  void answer(Call& call, CompletionRequest request);
  void generate_images(Call& call);
  void edit_images(Call& call);
  void answer(Call& call, ImageOrder order);

  ServerOptions options_;
  int64_t started_;
  Admission admission_;
  MediaBudget media_budget_;
  Metrics metrics_;
  std::unique_ptr<Text> text_;
  std::unique_ptr<Images> images_;
  std::optional<music::Planner> planner_;
};

}  // namespace impasto::server

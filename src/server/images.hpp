#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "impasto/image.hpp"
#include "impasto/server.hpp"
#include "server/admission.hpp"
#include "server/fields.hpp"
#include "server/http.hpp"
#include "server/upload.hpp"

namespace impasto::server {

/// A request to one of OpenAI's two routes for images.
struct ImageOrder {
  image::Request request;
  int count = 1;
  bool wants_url = false;
};

/// An image model behind those routes.
class Images {
 public:
  /// The options must outlive it.
  Images(image::Pipeline pipeline, image::Request defaults, const ServerOptions& options)
      : pipeline_(std::move(pipeline)), defaults_(std::move(defaults)), options_(&options) {}

  const image::Pipeline& pipeline() const { return pipeline_; }
  std::string describe(std::string_view name, int64_t created) const;

  ImageOrder read_generation(Field body) const;
  ImageOrder read_edit(Field body, Upload& upload) const;
  ImageOrder read_edit_form(std::string_view content_type, std::string_view body, const Upload& upload) const;

  void answer(ImageOrder order, Exchange& exchange, Admission::Ticket& ticket) const;

 private:
  /// For a field that only the server knows. False if it is none of those.
  bool read_own_field(ImageOrder& order, std::string_view name, const std::string& text) const;

  image::Pipeline pipeline_;
  image::Request defaults_;
  const ServerOptions* options_;
};

}  // namespace impasto::server

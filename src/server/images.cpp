#include "server/images.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <ctime>

#include <fmt/format.h>

#include "core/error.hpp"
#include "media/base64.hpp"
#include "server/api_error.hpp"
#include "server/completion_request.hpp"
#include "server/content.hpp"
#include "server/image_form.hpp"
#include "server/wire.hpp"

namespace impasto::server {
namespace {

constexpr int kMostImages = 10;
constexpr std::array kOwnFields = {"model", "n", "response_format", "user", "mask", "prompt_expansion_model"};

/// One of OpenAI's settings that a model here has no choice about, and the values that ask for nothing else.
struct Fixed {
  std::string_view name;
  std::array<std::string_view, 2> values;
};

constexpr std::array kFixed = {
    Fixed{"output_format", {"png", "png"}},  Fixed{"quality", {"auto", "standard"}},
    Fixed{"background", {"auto", "opaque"}}, Fixed{"stream", {"false", "false"}},
    Fixed{"partial_images", {"0", "0"}},     Fixed{"output_compression", {"100", "100"}},
};

[[noreturn]] void refuse(std::string_view name, std::string_view problem) {
  throw ApiError(400, fmt::format("{} {}", name, problem), std::string(name));
}

int read_count(const std::string& text) {
  int count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr == end && count >= 1 && count <= kMostImages) return count;
  refuse("n", fmt::format("must be a whole number from 1 to {}, not {}", kMostImages, quote(text)));
}

void require_pictures(const ImageOrder& order, std::string_view name) {
  if (order.request.references.empty()) refuse(name, "is missing; an edit needs at least one picture");
}

std::string item_of(const image::Result& result, bool wants_url) {
  std::string item =
      fmt::format(R"({{"{}{}","seed":{})", wants_url ? R"(url":"data:image/png;base64,)" : R"(b64_json":")",
                  encode_base64(result.to_png()), result.seed);
  if (!result.revised_prompt.empty()) item += R"(,"revised_prompt":)" + json_string(result.revised_prompt);
  return item + "}";
}

image::Request without_schedule(image::Request request) {
  request.sampler_preset.clear();
  request.steps.reset();
  request.guidance.reset();
  return request;
}

/// A client's preset stands for steps and guidance of its own.
void fill_in_schedule(image::Request& request, const image::Request& defaults) {
  if (!request.sampler_preset.empty()) return;
  request.sampler_preset = defaults.sampler_preset;
  if (!request.steps) request.steps = defaults.steps;
  if (!request.guidance) request.guidance = defaults.guidance;
}

}  // namespace

std::string Images::describe(std::string_view name, int64_t created) const {
  const image::Info& info = pipeline_.info();
  return fmt::format(
      R"({{"id":{},"object":"model","created":{},"owned_by":"impasto","model_type":{},"can_edit":{},"device":{}}})",
      json_string(name), created, json_string(info.variant), info.can_edit, json_string(info.device));
}

bool Images::read_own_field(ImageOrder& order, std::string_view name, const std::string& text) const {
  if (const auto* fixed = std::ranges::find(kFixed, name, &Fixed::name); fixed != kFixed.end()) {
    if (std::ranges::count(fixed->values, text) > 0) return true;
    refuse(name, fmt::format("can only be {} here, not {}", fixed->values.front(), quote(text)));
  }
  if (name == "model") served_name(text, *options_);
  if (name == "n") order.count = read_count(text);
  if (name == "mask") refuse(name, "cannot be used; say in the prompt what is to change");
  // A client must not make the server fetch or open a model.
  if (name == "prompt_expansion_model") refuse(name, "is the server's choice; start it with --prompt-expansion-model");
  if (name == "response_format") {
    if (text != "b64_json" && text != "url") refuse(name, fmt::format("must be b64_json or url, not {}", quote(text)));
    order.wants_url = text == "url";
  }
  return std::ranges::count(kOwnFields, name) > 0;
}

ImageOrder Images::read_generation(Field body) const {
  ImageOrder order{without_schedule(defaults_)};
  order.request.prompt = body.require("prompt").text();
  const auto take = [&](std::string_view name) {
    if (const auto field = body.take(name))
      read_own_field(order, name, field->is_text() ? field->text() : field->to_json());
  };
  for (const char* name : kOwnFields) take(name);
  for (const Fixed& fixed : kFixed) take(fixed.name);
  body.pass_on_unread([&](std::string_view member) { image::set_fields(order.request, member); });
  return order;
}

ImageOrder Images::read_edit(Field body, Upload& upload) const {
  std::vector<Field> pictures = body.require("images").items();
  ImageOrder order = read_generation(std::move(body));
  if (pictures.size() > image::kMostReferences) {
    refuse("images", fmt::format("can hold at most {} pictures, not {}", image::kMostReferences, pictures.size()));
  }
  std::vector<MediaPart> parts;
  uint64_t characters = 0;
  for (Field& picture : pictures) {
    parts.push_back({MediaKind::image, picture.require("image_url")});
    characters += parts.back().source.view().size();
  }
  upload.check_body_besides(characters);
  order.request.references = open_parts(parts, upload);
  require_pictures(order, "images");
  return order;
}

ImageOrder Images::read_edit_form(std::string_view content_type, std::string_view body, const Upload& upload) const {
  const std::vector<FormPart> parts = parse_form(content_type, body);
  const auto is_picture = [](const FormPart& part) { return part.name == "image" || part.name == "image[]"; };
  uint64_t picture_bytes = 0;
  for (const FormPart& part : parts) picture_bytes += is_picture(part) ? part.content.size() : 0;
  if (picture_bytes > options_->max_media_bytes) {
    throw ApiError(413,
                   fmt::format("the pictures are over the limit of {} bytes; send less, or raise --max-media-bytes",
                               options_->max_media_bytes));
  }
  upload.check_body_besides(picture_bytes);

  ImageOrder order{without_schedule(defaults_)};
  order.request.prompt.clear();
  std::vector<Media>& pictures = order.request.references;
  for (const FormPart& part : parts) {
    std::string content(part.content);
    try {
      if (is_picture(part)) {
        const std::string name = fmt::format("image {}", pictures.size() + 1);
        pictures.push_back(Media::from_bytes(MediaKind::image, std::move(content), name));
      } else if (!read_own_field(order, part.name, content)) {
        image::set_field(order.request, part.name, content);
      }
    } catch (const Error& error) {
      throw ApiError(400, error.what(), part.name);
    }
  }
  require_pictures(order, "image");
  return order;
}

void Images::answer(ImageOrder order, Exchange& exchange, Admission::Ticket& ticket) const {
  image::Request& request = order.request;
  fill_in_schedule(request, defaults_);
  image::check_request(request);
  ticket.grow_to(order.count);
  std::vector<std::string> warnings;
  request.notice = [&](std::string_view notice) {
    if (std::ranges::count(warnings, json_string(notice)) == 0) warnings.push_back(json_string(notice));
  };
  request.check = [&] {
    ticket.check();
    exchange.check_client();
  };
  std::vector<std::string> items;
  std::string size;
  for (int index = 0; index < order.count; ++index) {
    const image::Result result = pipeline_.generate(request);
    items.push_back(item_of(result, order.wants_url));
    size = fmt::format("{}x{}", result.image.width, result.image.height);
    request.seed = result.seed + 1;
  }
  exchange.respond(200, kJsonType,
                   fmt::format(R"({{"created":{},"output_format":"png","size":"{}","warnings":[{}],"data":[{}]}})",
                               std::time(nullptr), size, fmt::join(warnings, ","), fmt::join(items, ",")));
}

}  // namespace impasto::server

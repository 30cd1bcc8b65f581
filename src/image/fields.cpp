// Requests from JSON and from words, and results as JSON.

#include <charconv>

#include <nlohmann/json.hpp>

#include "checkpoint/names.hpp"
#include "core/error.hpp"
#include "engine/json_values.hpp"
#include "impasto/image.hpp"

namespace impasto::image {
namespace {

bool read_side(std::string_view text, int& side) {
  text = trimmed(text);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), side);
  return error == std::errc() && end == text.data() + text.size();
}

void read_size(const Json& json, Request& request) {
  const std::string text = json.is_string() ? lowercase(json.get<std::string>()) : "";
  if (text == "auto") return;
  const std::string_view sign = text.find('x') == std::string::npos ? "×" : "x";
  const size_t cross = text.find(sign);
  if (cross == std::string::npos || !read_side(text.substr(0, cross), request.width.emplace()) ||
      !read_side(text.substr(cross + sign.size()), request.height.emplace())) {
    throw Mismatch{"WIDTHxHEIGHT, such as 1024x768"};
  }
}

bool takes_text(std::string_view name) {
  return name == "prompt" || name == "size" || name == "sampler_preset" || name == "prompt_expansion_model";
}

/// The second names are mlx-vlm's and diffusers'.
void read_field(Request& request, std::string_view name, const Json& json) {
  if (name == "prompt") {
    read_value(json, request.prompt);
  } else if (name == "size") {
    read_size(json, request);
  } else if (name == "width" || name == "height") {
    read_value(json, (name == "width" ? request.width : request.height).emplace());
  } else if (name == "steps" || name == "num_steps" || name == "num_inference_steps") {
    read_value(json, request.steps.emplace());
  } else if (name == "guidance" || name == "guidance_scale") {
    read_value(json, request.guidance.emplace());
  } else if (name == "seed") {
    read_value(json, request.seed.emplace());
  } else if (name == "reference_cache") {
    read_value(json, request.reference_cache.emplace());
  } else if (name == "sampler_preset") {
    read_value(json, request.sampler_preset);
  } else if (name == "auto_json_caption") {
    read_value(json, request.auto_json_caption);
  } else if (name == "prompt_expansion_model") {
    read_value(json, request.prompt_expansion_model);
  } else {
    fail(ErrorKind::invalid_argument,
         "an image takes no {}; it takes size, width, height, steps, guidance, seed, reference_cache, sampler_preset, "
         "auto_json_caption and prompt_expansion_model",
         quote(name));
  }
}

void assign(Request& request, std::string_view name, const Json& json) {
  try {
    read_field(request, name, json);
  } catch (const Mismatch& mismatch) {
    refuse_value(name, mismatch, json);
  }
}

Json to_object(const std::vector<Timing>& timings) {
  Json object = Json::object();
  for (const Timing& timing : timings) object[timing.name] = timing.seconds;
  return object;
}

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

void set_fields(Request& request, std::string_view json_object) {
  const Json object = parse_json(json_object, "the image's options", ErrorKind::invalid_argument);
  if (!object.is_object()) {
    fail(ErrorKind::invalid_argument, R"(an image's options must be a JSON object such as {{"steps": 8}}, not {})",
         quote(json_object));
  }
  for (const auto& item : object.items()) {
    if (!item.value().is_null()) assign(request, item.key(), item.value());
  }
}

void set_field(Request& request, std::string_view name, const std::string& text) {
  assign(request, name, words_to_json(name, {&text, 1}, takes_text(name)));
}

std::string Result::to_json(const std::filesystem::path& path) const {
  return Json{{"path", or_null(path.string())},
              {"prompt", prompt},
              {"revised_prompt", or_null(revised_prompt)},
              {"seed", seed},
              {"width", image.width},
              {"height", image.height},
              {"steps", steps},
              {"guidance", Json::parse(fmt::format("{}", guidance))},
              {"last_guidance", Json::parse(fmt::format("{}", last_guidance))},
              {"sampler_preset", or_null(sampler_preset)},
              {"variant", variant},
              {"prompt_tokens", prompt_tokens},
              {"peak_memory", peak_memory},
              {"seconds", to_object(stages)}}
      .dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string BenchmarkResult::to_json() const {
  return Json{{"variant", model.variant},
              {"device", model.device},
              {"weight_format", model.weight_format},
              {"weight_bytes", model.weight_bytes},
              {"width", width},
              {"height", height},
              {"steps", steps},
              {"seconds", seconds},
              {"stages", to_object(stages)},
              {"phases", to_object(phases)},
              {"peak_memory", peak_memory}}
      .dump();
}

}  // namespace impasto::image

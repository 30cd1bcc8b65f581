// Puts requests with media to one model, for tests that hold it to an oracle. tests/python/media_requests.py drives it
// and has the format. Arrays travel as files of float32, in the working directory.

#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>

#include <nlohmann/json.hpp>

#include "core/stopwatch.hpp"
#include "engine/engine.hpp"
#include "engine/media/expansion.hpp"
#include "models/towers/tower_pass.hpp"

namespace impasto {
namespace {

MediaKind kind_of(const Json& json) {
  const std::map<std::string, MediaKind> kinds = {
      {"image", MediaKind::image}, {"video", MediaKind::video}, {"audio", MediaKind::audio}};
  return kinds.at(json.at("type").get<std::string>());
}

Json save(const Array& array) {
  static int files = 0;
  const std::string name = "out" + std::to_string(files++);
  std::ofstream(name, std::ios::binary)
      .write(reinterpret_cast<const char*>(array.values.data()), std::ssize(array.values) * ptrdiff_t{sizeof(float)});
  return {{"file", name}, {"shape", array.shape}};
}

Json save_rows(std::vector<float> values, int64_t rows) {
  const int64_t cols = std::ssize(values) / rows;
  return save({{rows, cols}, std::move(values)});
}

Array load_array(const Json& json) {
  const auto name = json.at("file").get<std::string>();
  Array array{json.at("shape").get<std::vector<int64_t>>(),
              std::vector<float>(std::filesystem::file_size(name) / sizeof(float))};
  std::ifstream(name, std::ios::binary)
      .read(reinterpret_cast<char*>(array.values.data()), std::ssize(array.values) * ptrdiff_t{sizeof(float)});
  return array;
}

Media read_medium(const Json& json) {
  if (json.contains("path")) return Media::open(kind_of(json), json.at("path").get<std::string>());
  Arrays arrays;
  for (const auto& item : json.at("arrays").items()) arrays[item.key()] = load_array(item.value());
  return Media::from_arrays(kind_of(json), std::move(arrays));
}

Request read_request(const Json& json, const Processor& processor) {
  Request request;
  set_options(request.options, json.at("options").dump());
  for (const Json& medium : json.at("media")) request.media.push_back(read_medium(medium));
  const Json& prompt = json.at("prompt");
  if (prompt.is_string()) {
    request.prompt = processor.encode(prompt.get<std::string>());
  } else if (prompt.at(0).is_number()) {
    request.prompt = prompt.get<std::vector<Token>>();
  } else {
    std::vector<Message> messages;
    for (const Json& each : prompt) {
      Message& message = messages.emplace_back(Message{each.at("role").get<std::string>()});
      for (const Json& part : each.at("content")) {
        if (part.at("type") == "text") {
          message.content += part.at("text").get<std::string>();
        } else {
          message.attachments.push_back({kind_of(part), message.content.size()});
          request.media.push_back(read_medium(part));
        }
      }
    }
    request.prompt = processor.encode(processor.apply_chat_template(messages));
  }
  return request;
}

Json expanded_prompt(const LoadedModel& model, Request request) {
  expand_media(model, request);
  return request.prompt;
}

/// The arrays and the features of every run, made apart from any cache.
Json inspect(const LoadedModel& model, Request request) {
  Json runs = Json::array();
  TowerPass pass(*model.backend);
  for (const PlacedMedium& placed : expand_placeholders(model, request.prompt, request.media, request.options)) {
    const RunArrays arrays_of = placed.plan.preprocess();
    for (int index = 0; index < std::ssize(placed.firsts); ++index) {
      const Arrays arrays = arrays_of(index);
      Json run = {{"first", placed.firsts[index]},
                  {"features", save_rows(model.network->towers->encode(pass, placed.medium.kind(), arrays),
                                         placed.plan.runs[index].rows)}};
      for (const auto& [name, array] : arrays) run["arrays"][name] = save(array);
      runs.push_back(run);
    }
  }
  return runs;
}

Json generate(const Model& model, Request request) {
  const Stopwatch clock;
  double first_seconds = 0;
  std::vector<float> logprobs;
  GenerationResult whole;
  Generation generation = model.stream(std::move(request));
  while (std::optional<GenerationResult> event = generation.next()) {
    if (first_seconds == 0) first_seconds = clock.seconds();
    if (!event->token_ids.empty()) logprobs.insert(logprobs.end(), event->logprobs.begin(), event->logprobs.end());
    event->logprobs.clear();
    whole.append(std::move(*event));
  }
  Json result = Json::parse(whole.to_json());
  result["first_token_seconds"] = first_seconds;
  const int64_t steps = std::ssize(logprobs) / model.info().vocabulary;
  if (steps > 0) result["logprobs"] = save_rows(std::move(logprobs), steps);
  return result;
}

Json answer(const Model& model, const Json& json) {
  try {
    Request request = read_request(json, model.processor());
    if (json.contains("cache_entries")) request.vision_cache = std::make_shared<VisionCache>(json.at("cache_entries"));
    if (json.value("offload", false)) model.offload();
    Json result = generate(model, request);
    result["input_ids"] = expanded_prompt(model.engine()->model(), request);
    if (json.value("inspect", false)) result["runs"] = inspect(model.engine()->model(), request);
    return result;
  } catch (const Error& error) {
    return {{"error", error.what()}};
  }
}

Model load(const Json& json) {
  const std::map<std::string, Precision> precisions = {
      {"", Precision::automatic}, {"float32", Precision::float32}, {"bfloat16", Precision::bfloat16}};
  const std::map<std::string, Quantization> settings = {
      {"", Quantization::none}, {"fp8", Quantization::fp8}, {"8", Quantization::bits8}, {"4", Quantization::bits4}};
  return Model::load({.source = {json.at("model").get<std::string>()},
                      .device = json.at("device") == "cuda" ? Device::cuda : Device::cpu,
                      .dtype = precisions.at(json.value("dtype", "float32")),
                      .threads = json.value("threads", 0),
                      .quantize = settings.at(json.value("quantize", ""))});
}

}  // namespace
}  // namespace impasto

int main() {
  using impasto::Json;
  try {
    std::string line;
    std::getline(std::cin, line);
    const impasto::Model model = impasto::load(Json::parse(line));
    while (std::getline(std::cin, line)) std::cout << impasto::answer(model, Json::parse(line)) << '\n' << std::flush;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

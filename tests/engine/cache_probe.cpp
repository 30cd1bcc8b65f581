// Runs requests through the public API, with token ids for prompts. Each line of input gets one of output, and is
//   {"load": {"model", "device", "cache_dir", "memory_bytes"}}, which takes the place of the model before, or
//   {"requests": [{"prompt", "options", "drafter"}, ...]}, which run together and give their results.

#include <iostream>
#include <map>

#include <nlohmann/json.hpp>

#include "core/json.hpp"
#include "impasto/drafter.hpp"

namespace impasto {
namespace {

class Session {
 public:
  Json load(const Json& settings) {
    drafters_.clear();
    model_.reset();
    model_ = Model::load({.source = {settings.at("model").get<std::string>()},
                          .device = settings.at("device") == "cuda" ? Device::cuda : Device::cpu,
                          .dtype = Precision::float32,
                          .threads = 1,
                          .prefix_cache = {.memory_bytes = settings.value("memory_bytes", uint64_t{0}),
                                           .directory = settings.value("cache_dir", "")}});
    return {};
  }

  Json generate(const Json& requests) {
    std::vector<Generation> generations;
    for (const Json& request : requests) generations.push_back(model_->stream(read(request)));
    Json results = Json::array();
    for (Generation& generation : generations) {
      GenerationResult result;
      while (auto event = generation.next()) result.append(std::move(*event));
      results.push_back(Json::parse(result.to_json()));
    }
    return {{"results", results}, {"disk_cached_tokens", model_->metrics().disk_cached_tokens}};
  }

 private:
  Request read(const Json& json) {
    Request request{.prompt = json.at("prompt").get<std::vector<Token>>()};
    set_options(request.options, json.at("options").dump());
    if (const std::string folder = json.value("drafter", ""); !folder.empty()) {
      if (!drafters_.contains(folder)) drafters_[folder] = Drafter::load(*model_, {folder});
      request.drafter = drafters_[folder];
    }
    return request;
  }

  std::optional<Model> model_;
  std::map<std::string, std::shared_ptr<Drafter>> drafters_;
};

}  // namespace
}  // namespace impasto

int main() {
  try {
    impasto::Session session;
    for (std::string line; std::getline(std::cin, line);) {
      const auto order = impasto::Json::parse(line);
      std::cout << (order.contains("load") ? session.load(order.at("load")) : session.generate(order.at("requests")))
                << '\n'
                << std::flush;
    }
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

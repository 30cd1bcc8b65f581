// Reads one JSON object and prints a list of results.
//   {"captions": [...]}: each caption's YAML, and the caption that the parser reads back from it.
//   {"model": ..., "device": ..., "float32": ..., "together": N, "calls": [{"mode": ..., "request":
//   {...}}]}: each call's result, with N of them running at a time.

#include <atomic>
#include <future>
#include <iostream>

#include <nlohmann/json.hpp>

#include "impasto/music.hpp"

namespace {

using namespace impasto;  // NOLINT(google-build-using-namespace)
using nlohmann::json;

json write_captions(const json& captions) {
  json results = json::array();
  for (const json& caption : captions) {
    const std::string yaml = music::to_yaml({.caption = caption});
    results.push_back({yaml, music::parse_output(yaml).metadata.caption});
  }
  return results;
}

json run_calls(const json& job) {
  const auto planner = music::Planner::load(
      {.load = {.source = {.model = job.at("model")},
                .device = job.at("device") == "cuda" ? Device::cuda : Device::cpu,
                .dtype = job.value("float32", false) ? Precision::float32 : Precision::automatic}});
  const json& calls = job.at("calls");
  std::vector<json> results(calls.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < calls.size(); index = next++) {
      const music::Mode mode = music::mode_named(calls[index].at("mode").get<std::string>());
      music::Request request = music::application_request(mode);
      music::set_fields(request, calls[index].at("request").dump());
      results[index] = json::parse(planner.run(mode, request));
    }
  };
  std::vector<std::future<void>> workers(job.at("together").get<size_t>());
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  for (auto& worker : workers) worker.get();
  return results;
}

}  // namespace

int main() {
  try {
    const json job = json::parse(std::cin);
    std::cout << (job.contains("captions") ? write_captions(job["captions"]) : run_calls(job));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

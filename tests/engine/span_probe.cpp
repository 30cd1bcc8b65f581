// Runs spans through a checkpoint, and prints their summaries and logits, for tests that hold a model to an oracle.
// Each line of input is a run: {"model", "device", "dtype", "chunk_rows", "steps": [[span, ...], ...]}.
// It may also have "quantize", "quantize_activations" and "adapter_path".
// A span is {"tokens", "start", "block_size", "block_origin", "keep", "rows", "temperature", "carry", "features"};
// `rows` are those to summarize (all by default), and each of `carry` is [row, token].

#include <deque>
#include <iostream>
#include <map>

#include <nlohmann/json.hpp>

#include "engine/loading.hpp"
#include "engine/scheduler.hpp"

namespace impasto {
namespace {

struct OwnedSpan {
  explicit OwnedSpan(const Json& json)
      : tokens(json.at("tokens").get<std::vector<Token>>()), features(json.value("features", std::vector<float>{})) {
    const Sampling sampling{.temperature = json.value("temperature", 1.0F)};
    const Json rows = json.value("rows", Json());
    for (int i = 0; i < std::ssize(tokens) && rows.is_null(); ++i) queries.push_back({i, sampling});
    for (const Json& row : rows) queries.push_back({row.get<int>(), sampling});
    for (const Json& pair : json.value("carry", Json()))
      carry.push_back({pair.at(0).get<int>(), pair.at(1).get<Token>()});
    span = {.start = json.value("start", 0),
            .tokens = tokens,
            .blocks = {json.value("block_size", 1), json.value("block_origin", 0)},
            .keep = json.value("keep", true),
            .queries = queries,
            .wants_logits = true,
            .carry = carry,
            .features = features};
  }

  std::vector<Token> tokens;
  std::vector<float> features;
  std::vector<Query> queries;
  std::vector<Carry> carry;
  Span span;
};

Json run_step(Scheduler& scheduler, Lane& lane, const Json& spans) {
  std::deque<OwnedSpan> owned;
  lane.clear_step();
  for (const Json& span : spans) lane.spans.push_back(owned.emplace_back(span).span);
  const std::vector<Lane*> lanes = {&lane};
  while (!lane.is_step_done() && !lane.failure) scheduler.run_pass(lanes);
  if (lane.failure) std::rethrow_exception(lane.failure);

  Json result = {{"logits", lane.logits}};
  for (const RowSummary& summary : lane.summaries) {
    result["argmax"].push_back(summary.argmax.token);
    result["probability"].push_back(summary.argmax.probability);
    result["entropy"].push_back(summary.entropy);
  }
  return result;
}

Json run(const Json& request) {
  LoadOptions options{.source = {request.at("model").get<std::string>()}};
  options.device = request.value("device", "cpu") == "cuda" ? Device::cuda : Device::cpu;
  options.dtype = request.value("dtype", "float32") == "float32" ? Precision::float32 : Precision::bfloat16;
  const std::map<std::string, Quantization> settings = {
      {"", Quantization::none}, {"fp8", Quantization::fp8}, {"8", Quantization::bits8}, {"4", Quantization::bits4}};
  options.quantize = settings.at(request.value("quantize", ""));
  options.adapter_path = request.value("adapter_path", "");
  if (request.contains("quantize_activations"))
    options.quantize_activations = request.at("quantize_activations").get<bool>();
  const auto model = load_model(options);
  Scheduler scheduler(*model->backend, *model->network);
  Lane lane{.cache = scheduler.make_cache(), .chunk_rows = request.value("chunk_rows", 2048)};
  Json steps = Json::array();
  for (const Json& spans : request.at("steps")) steps.push_back(run_step(scheduler, lane, spans));
  return steps;
}

}  // namespace
}  // namespace impasto

int main() {
  try {
    for (std::string line; std::getline(std::cin, line);) std::cout << impasto::run(impasto::Json::parse(line)) << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

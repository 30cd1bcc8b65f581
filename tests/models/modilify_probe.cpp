// Runs Modilify's parts on their own, for tests that hold them to recorded vectors. It reads one JSON object.
//   {"cases": [...]} prints the commit policy's verdict on each case.
//   {"folder", "device", "config", "steps": [...]} runs the latent module, with the steps as canvases of one batch.

#include <iostream>

#include <nlohmann/json.hpp>

#include "checkpoint/weight_files.hpp"
#include "decode/rolling_canvas.hpp"
#include "models/latent_deliberation.hpp"

namespace impasto {
namespace {

using Floats = std::vector<float>;

Config config_of(const Json& json) { return Config::parse(json.at("config").dump(), "config.json"); }

Json decide(const Json& input) {
  std::vector<RowSummary> now;
  std::vector<RowSummary> before;
  Floats failure;
  for (size_t i = 0; i < input.at("sampled").size(); ++i) {
    const auto at = [&](const char* key) -> const Json& { return input.at(key).at(i); };
    now.push_back({.argmax = {at("greedy"), at("greedy_confidence")},
                   .draw = {at("sampled"), at("confidence")},
                   .entropy = at("entropy")});
    before.push_back({.draw = {0, at("previous_confidence")}, .entropy = at("previous_entropy")});
    failure.push_back(failure_rate(at("confidence"), at("entropy")));
  }
  const std::vector<Token> stops = input.at("config").at("stop_token_ids");
  const Verdict verdict =
      CommitPolicy(config_of(input))
          .decide(now, before, {input.at("ponder"), input.at("stagnation")}, {input.at("remaining"), stops});
  return {{"failure", failure},      {"commit_length", verdict.length}, {"progress", verdict.progress},
          {"jump", verdict.is_jump}, {"ponder", verdict.clocks.ponder}, {"stagnation", verdict.clocks.stagnation}};
}

Floats features_of(const Json& step) {
  RollingCanvas canvas;
  for (size_t i = 0; i < step.at("age").size(); ++i) {
    const auto at = [&](const char* key) -> float { return step.at(key).at(i); };
    canvas.cells.push_back({.has_changed = at("changed") > 0, .age = static_cast<int>(at("age"))});
    canvas.now.push_back({.draw = {0, at("confidence")}, .entropy = at("entropy")});
    canvas.before.push_back(
        {.draw = {0, at("confidence") - at("confidence_delta")}, .entropy = at("entropy") - at("entropy_delta")});
  }
  Floats features;
  canvas.describe({step.at("ponder").at(0), step.at("stagnation").at(0)}, features);
  return features;
}

void upload(Backend& backend, Tensor tensor, const Floats& values) {
  backend.upload(tensor.data, values.data(), values.size() * sizeof(float));
}

Floats download(Backend& backend, Tensor tensor) {
  Floats values(tensor.elements());
  backend.download(values.data(), tensor.data, values.size() * sizeof(float));
  return values;
}

Json deliberate(const Json& input) {
  const BackendOptions options{DType::f32, DType::f32};
  const WeightFiles files = WeightFiles::open(input.at("folder").get<std::string>());
  const auto backend = input.at("device") == "cuda" ? make_cuda_backend(options) : make_cpu_backend(options);
  WeightStore store(backend.get(), &files, {});
  const Config config = config_of(input);
  const int rows = config.size("canvas_length");
  const int hidden = config.size("hidden_size");
  const LatentDeliberation module(config, Weights(store) / "latent_deliberation", rows, hidden, 0);

  std::vector<Carry> inherited(rows);
  for (int i = 0; i < rows; ++i) inherited[i].row = i;
  const std::vector<Carry> fresh(rows);
  std::vector<Buffer> states;
  std::vector<Floats> features;
  Floats embeddings;
  Batch batch;
  for (const Json& step : input.at("steps")) {
    const bool is_first = step.at("is_first");
    states.push_back(backend->allocate(module.state_floats() * sizeof(float)));
    batch.canvases.push_back({.first_row = batch.canvas_rows(),
                              .rows = rows,
                              .carry = is_first ? fresh : inherited,
                              .features = features.emplace_back(features_of(step)),
                              .is_first = is_first,
                              .state = static_cast<float*>(states.back().get())});
    const LatentDeliberation::State state = module.state_of(batch.canvases.back());
    upload(*backend, state.history, step.at("history"));
    upload(*backend, state.latents, step.at("latents"));
    upload(*backend, state.memory, step.at("memory"));
    embeddings.insert(embeddings.end(), step.at("embeddings").begin(), step.at("embeddings").end());
  }
  batch.tokens = batch.positions = std::vector<int>(batch.canvas_rows());

  Pass pass(*backend);
  pass.begin(batch);
  const Tensor context = module(pass, Tensor::dense(store.constant(embeddings).data, DType::f32, batch.rows(), hidden));
  backend->run(pass.program(), {});

  Json results;
  for (const Canvas& canvas : batch.canvases) {
    results.push_back({{"latents", download(*backend, module.state_of(canvas).latents)},
                       {"memory", download(*backend, module.state_of(canvas).memory)},
                       {"context", download(*backend, context.row_slice(canvas.first_row, rows))}});
  }
  return results;
}

Json run(const Json& input) {
  if (input.contains("steps")) return deliberate(input);
  Json verdicts;
  for (const Json& one : input.at("cases")) verdicts.push_back(decide(one));
  return verdicts;
}

}  // namespace
}  // namespace impasto

int main() {
  try {
    std::cout << impasto::run(impasto::Json::parse(std::cin)) << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

// Generates with a drafter, and prints what the drafter computed, for tests that hold it to an oracle.
// Each line of input is a run: {"model", "drafter", "device", "dtype", "requests": [{"prompt", "options"}, ...]}.
// For each request it prints a line: {"tokens", "cached", "accepted", "draws": [{"position", "choice", "logits"},
// ...]}. The requests are turns of one conversation.

#include <iostream>
#include <utility>

#include <nlohmann/json.hpp>

#include "engine/engine.hpp"

namespace impasto {
namespace {

/// Passes all on to another back end, and notes the draws of every program but the model's own.
class Spy : public Backend {
 public:
  explicit Spy(std::unique_ptr<Backend> real) : real_(std::move(real)) {}

  std::string description() const override { return real_->description(); }
  DType activation_dtype() const override { return real_->activation_dtype(); }
  DType cache_dtype() const override { return real_->cache_dtype(); }
  DType matrix_dtype(DType stored) const override { return real_->matrix_dtype(stored); }
  int padded_rows(int rows) const override { return real_->padded_rows(rows); }
  MemoryUse memory() const override { return real_->memory(); }
  double measure_read_bandwidth() override { return real_->measure_read_bandwidth(); }
  Buffer allocate(size_t bytes) override { return real_->allocate(bytes); }
  void upload(void* target, const void* host, size_t bytes) override { real_->upload(target, host, bytes); }
  void download(void* host, const void* source, size_t bytes) override { real_->download(host, source, bytes); }
  void copy(void* target, const void* source, size_t bytes) override { real_->copy(target, source, bytes); }
  std::unique_ptr<Matrix> load_matrix(std::span<const WeightRows> parts, const MatrixOptions& options) override {
    return real_->load_matrix(parts, options);
  }
  std::unique_ptr<Matrix> random_matrix(int rows, int cols, const WeightFormat& format, const MatrixOptions& options,
                                        float deviation, uint64_t seed) override {
    return real_->random_matrix(rows, cols, format, options, deviation, seed);
  }
  std::unique_ptr<Matrix> view_rows(const Matrix& matrix, int first, int count) override {
    return real_->view_rows(matrix, first, count);
  }
  std::vector<double> profile(const Program& program, std::span<RowSummary> summaries) override {
    return real_->profile(program, summaries);
  }

  void run(const Program& program, std::span<RowSummary> summaries) override {
    if (&program == models_program || summaries.empty()) {
      real_->run(program, summaries);
      return;
    }
    Program keeping = program;
    auto& summarize = std::get<SummarizeOp>(keeping.ops.back());
    summarize.keep_logits = true;
    real_->run(keeping, summaries);
    for (int row = 0; row < std::ssize(summaries); ++row) {
      std::vector<float> logits(summarize.logits.cols);
      real_->download(logits.data(), summarize.logits.at(row), summarize.logits.row_bytes());
      draws.push_back(
          {{"position", program.draws[row].key.position}, {"choice", summaries[row].draw.token}, {"logits", logits}});
    }
  }

  const Program* models_program = nullptr;
  Json draws = Json::array();

 private:
  std::unique_ptr<Backend> real_;
};

void run(const Json& job) {
  std::unique_ptr<LoadedModel> loaded =
      load_model({.source = {job.at("model").get<std::string>()},
                  .device = job.at("device") == "cuda" ? Device::cuda : Device::cpu,
                  .dtype = job.at("dtype") == "float32" ? Precision::float32 : Precision::bfloat16,
                  .draft_model = job.at("drafter").get<std::string>()});
  auto owner = std::make_unique<Spy>(std::move(loaded->backend));
  Spy& spy = *owner;
  loaded->backend = std::move(owner);
  const Model model(std::make_shared<Engine>(std::move(loaded)));
  spy.models_program = &model.engine()->scheduler().pass().program();

  const Conversation conversation;
  for (const Json& asked : job.at("requests")) {
    Request request{.prompt = asked.at("prompt").get<std::vector<Token>>(), .conversation = conversation};
    set_options(request.options, asked.at("options").dump());
    const GenerationResult result = model.generate(std::move(request));
    std::cout << Json{{"tokens", result.token_ids},
                      {"cached", result.cached_tokens},
                      {"accepted", result.speculation.value().accepted},
                      {"draws", std::exchange(spy.draws, Json::array())}}
              << '\n';
  }
}

}  // namespace
}  // namespace impasto

int main() {
  try {
    for (std::string line; std::getline(std::cin, line);) impasto::run(impasto::Json::parse(line));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

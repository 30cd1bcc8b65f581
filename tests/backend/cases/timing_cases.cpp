// The operations of published models at full size. They are timed, and too large to check.

#include <numeric>
#include <utility>

#include <fmt/core.h>

#include "backend/cases/builders.hpp"

namespace impasto::test {
namespace {

struct Model {
  int width;
  int inner;
  int vocabulary;
  Activation activation;
};

constexpr Model kQwen3{2048, 6144, 151936, Activation::silu};
constexpr Model kSmolLm2{960, 2560, 49152, Activation::silu};
constexpr Model kDiffusionGemma{2816, 2112, 262144, Activation::gelu_tanh};

/// Adds the cases of one kind of pass under one prefix.
class Pass {
 public:
  Pass(std::vector<Case>& table, std::string prefix, const Model& model, int rows)
      : table_(table), prefix_(std::move(prefix)), model_(model), rows_(rows) {}

  void add(std::string_view name, std::function<Program(Rig&)> build, int untimed_ops = 0) {
    table_.push_back({fmt::format("{}/{}", prefix_, name), std::move(build), Use::timing, untimed_ops});
  }

  void attention(std::string_view kind, AttentionShape shape, std::initializer_list<int> contexts) {
    const int q_width = shape.heads * shape.head_size;
    const int kv_width = (shape.keys == Keys::own ? 2 : 1) * shape.kv_heads * shape.head_size;
    linear(fmt::format("{}qkv", kind), model_.width, q_width + kv_width, {.norm = NormKind::rms, .narrow_out = true});
    shape.placement = Placement::sliced;
    for (const int context : contexts) {
      for (Sequence& sequence : shape.sequences) sequence.cached = context;
      add(fmt::format("{}attention_{}", kind, context), [shape](Rig& rig) { return make_attention(rig, shape); });
    }
    linear(fmt::format("{}output", kind), q_width, model_.width, {.accumulate = true, .narrow_in = true});
  }

  void feed_forward() {
    linear("gate_up", model_.width, 2 * model_.inner,
           {.norm = NormKind::rms, .activation = model_.activation, .gated = true, .narrow_out = true});
    linear("down", model_.inner, model_.width, {.accumulate = true, .narrow_in = true});
  }

  void head() { linear("head", model_.width, model_.vocabulary, {.norm = NormKind::rms}); }

  void summarize(std::string_view name, const Draw& draw, float soft_cap = 0, bool probabilities = false) {
    const auto build = [=, rows = rows_, vocabulary = model_.vocabulary](Rig& rig) {
      std::vector<int> order(rows);
      std::iota(order.begin(), order.end(), 0);
      const CopyRowsOp restore{.in = rig.input("saved logits", DType::f32, rows, vocabulary, 3),
                               .from = rig.indices("from", order),
                               .out = rig.output("logits", DType::f32, rows, vocabulary)};
      SummarizeOp op{.logits = restore.out, .soft_cap = soft_cap};
      if (probabilities) op.probabilities = rig.output("probabilities", rig.activation(), rows, vocabulary);
      Program program{.ops = {restore, op}, .draws = std::vector(rows, draw)};
      for (Draw& each : program.draws) each.key.seed = rig.random().bits();
      return program;
    };
    add(name, build, 1);
  }

  void linear(std::string_view name, int inputs, int outputs, const LinearForm& form) {
    add(name, [=, rows = rows_](Rig& rig) {
      return Program{.ops = {make_linear(rig, rows, rig.matrix(outputs, inputs), form)}};
    });
  }

 private:
  std::vector<Case>& table_;
  std::string prefix_;
  Model model_;
  int rows_;
};

void add_decoder(std::vector<Case>& table, std::string_view name, const Model& model, AttentionShape attention,
                 std::initializer_list<int> batch_sizes) {
  for (const int rows : batch_sizes) {
    Pass decode(table, fmt::format("{}/decode_{}", name, rows), model, rows);
    attention.sequences.assign(rows, {});
    if (rows == 1) {
      decode.attention("", attention, {512, 4096});
    } else {
      decode.attention("", attention, {512});
    }
    decode.feed_forward();
    decode.head();
    decode.summarize("greedy", {});
    decode.summarize("top_p", {.temperature = 0.7F, .draw_temperature = 1, .filters = {.top_p = 0.9F}});
    decode.summarize("top_k_top_p", {.temperature = 0.7F, .draw_temperature = 1, .filters = {20, 0.95F, 0, true}});
  }
  Pass prefill(table, fmt::format("{}/prefill_512", name), model, 512);
  attention.sequences = {{0, 512}};
  prefill.attention("", attention, {0});
  prefill.feed_forward();
}

void add_diffusion_gemma(std::vector<Case>& table) {
  constexpr int kRows = 256;
  constexpr int kExperts = 128;
  constexpr int kChosen = 8;
  constexpr int kWidth = kDiffusionGemma.width;
  Pass step(table, "diffusiongemma/step_256", kDiffusionGemma, kRows);
  AttentionShape attention{.heads = 16,
                           .kv_heads = 8,
                           .head_size = 256,
                           .sequences = {{0, kRows}},
                           .pattern = Pattern::bidirectional,
                           .window = 1024,
                           .qk_norm = NormKind::rms,
                           .v_norm = NormKind::bare};
  step.attention("sliding_", attention, {512, 4096});
  attention.kv_heads = 2;
  attention.head_size = 512;
  attention.window = 0;
  attention.keys = Keys::also_values;
  attention.rotation = Rotation::partial;
  step.attention("global_", attention, {512, 4096});
  step.feed_forward();
  step.add("norm", [](Rig& rig) {
    const Tensor hidden = rig.updated("hidden", DType::f32, kRows, kWidth);
    return Program{.ops = {NormOp{.in = rig.input("in", DType::f32, kRows, kWidth),
                                  .norm = make_norm(rig, NormKind::rms, kWidth),
                                  .addend = hidden,
                                  .out = hidden}}};
  });
  step.linear("router", kWidth, kExperts, {.norm = NormKind::rms});
  step.add("route", [](Rig& rig) {
    return Program{.ops = {make_route(rig, {.logits = rig.input("logits", DType::f32, kRows, kExperts)}, kChosen)}};
  });
  // Random routers reach every expert; the trained ones reach about 84.
  for (const int reached : {kExperts, 84}) {
    const ExpertsShape shape{.rows = kRows,
                             .width = kWidth,
                             .inner = 704,
                             .experts = kExperts,
                             .chosen = kChosen,
                             .unused = kExperts - reached,
                             .skewed = reached < kExperts,
                             .activation = Activation::gelu_tanh};
    step.add(fmt::format("experts_{}", reached), [shape](Rig& rig) { return make_experts(rig, shape); });
  }
  step.head();
  step.summarize("vocabulary_pass", {.temperature = 0.8F, .draw_temperature = 1}, 30, true);
  step.add("mix", [](Rig& rig) {
    return Program{.ops = {make_mix(rig, kRows, rig.matrix(kDiffusionGemma.vocabulary, kWidth))}};
  });
}

}  // namespace

void add_timing_cases(std::vector<Case>& table) {
  add_decoder(table, "qwen3-1.7b", kQwen3, {.heads = 16, .kv_heads = 8, .head_size = 128, .qk_norm = NormKind::rms},
              {1});
  add_decoder(table, "smollm2-360m", kSmolLm2, {15, 5, 64}, {1, 32});
  add_diffusion_gemma(table);
}

}  // namespace impasto::test

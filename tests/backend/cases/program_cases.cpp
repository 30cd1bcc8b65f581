// Whole forward passes: each operation waits for the one before it, and the layers share their scratch tensors.

#include <algorithm>
#include <array>
#include <utility>

#include <fmt/core.h>

#include "backend/cases/builders.hpp"

namespace impasto::test {
namespace {

constexpr int kWidth = 96;
constexpr int kHidden = 512;
constexpr int kInner = 128;
constexpr int kVocabulary = 301;
constexpr int kExperts = 8;
constexpr int kChosen = 2;

class PassBuilder {
 public:
  PassBuilder(Rig& rig, const AttentionShape& shape) : rig_(rig), shape_(shape) {
    const Batch batch = make_batch(rig, shape);
    program_.layouts = {batch.layout};
    rows_ = static_cast<int>(batch.positions.size());
    positions_ = sent(rig.indices("positions", batch.positions));
    hidden_ = rig.output("hidden", DType::f32, rows_, kWidth);
    qkv_ = rig.output("qkv", rig.activation(), rows_, (shape.heads + 2 * shape.kv_heads) * shape.head_size);
    attended_ = rig.output("attended", rig.activation(), rows_, shape.heads * shape.head_size);
    inner_ = rig.output("inner", rig.activation(), rows_, kInner);
    embedding_ = rig.matrix(kVocabulary, kWidth);
    const Tensor tokens = sent(rig.indices("tokens", rig.random().integers(rows_, 0, kVocabulary)));
    add(EmbedOp{embedding_, tokens, 10, hidden_});
  }

  void attention(int layer) {
    add(LinearOp{.in = hidden_, .norm = rms(), .weight = rig_.matrix(qkv_.cols, kWidth), .out = qkv_});
    AttentionOp op = make_attention_settings(rig_, shape_);
    const int kv_width = shape_.kv_heads * shape_.head_size;
    op.q = qkv_.col_slice(0, attended_.cols);
    op.k = qkv_.col_slice(attended_.cols, kv_width);
    op.v = qkv_.col_slice(attended_.cols + kv_width, kv_width);
    op.positions = positions_;
    op.layer = layer;
    op.out = attended_;
    add(op);
    add(LinearOp{.in = attended_, .weight = rig_.matrix(kWidth, attended_.cols), .accumulate = true, .out = hidden_});
  }

  void feed_forward() {
    add(LinearOp{.in = hidden_,
                 .norm = rms(),
                 .weight = rig_.matrix(2 * kInner, kWidth),
                 .activation = Activation::silu,
                 .gated = true,
                 .out = inner_});
    add(LinearOp{.in = inner_, .weight = rig_.matrix(kWidth, kInner), .accumulate = true, .out = hidden_});
  }

  /// The router's logits are an input: computed ones would let rounding change the choice of experts.
  void experts() {
    const Tensor logits = sent(rig_.input("router logits", DType::f32, rows_, kExperts));
    const RouteOp route = make_route(rig_, {.logits = logits}, kChosen);
    add(route);
    ExpertsOp op = make_experts_settings(rig_, {rows_, kWidth, 32, kExperts, kChosen});
    op.in = hidden_;
    op.ids = route.ids;
    op.weights = route.weights;
    op.out = rig_.output("experts' sum", DType::f32, rows_, kWidth);
    add(op);
    add(NormOp{.in = op.out, .norm = rms(), .addend = hidden_, .out = hidden_});
  }

  Program head() {
    const int count = std::min(rows_, 3);
    const Tensor last = rig_.output("last rows", DType::f32, count, kWidth);
    const Tensor logits = rig_.output("logits", DType::f32, count, kVocabulary);
    add(CopyRowsOp{
        .in = hidden_, .from = sent(rig_.indices("rows", rig_.random().integers(count, 0, rows_))), .out = last});
    add(LinearOp{.in = last, .norm = rms(), .weight = embedding_, .out = logits});
    add(SummarizeOp{.logits = logits, .keep_logits = true});
    for (int r = 0; r < count; ++r) program_.draws.push_back({.draw_temperature = 1, .key = {rig_.random().bits()}});
    return program_;
  }

 private:
  void add(const Op& op) { program_.ops.push_back(op); }
  Norm rms() { return make_norm(rig_, NormKind::rms, kWidth); }

  Tensor sent(const Tensor& tensor) {
    rig_.send_with(program_, tensor);
    return tensor;
  }

  Rig& rig_;
  const AttentionShape& shape_;
  Program program_;
  int rows_ = 0;
  const Matrix* embedding_ = nullptr;
  Tensor positions_;
  Tensor hidden_;
  Tensor qkv_;
  Tensor attended_;
  Tensor inner_;
};

Program forward_pass(Rig& rig, const AttentionShape& shape, bool sparse) {
  PassBuilder pass(rig, shape);
  for (int layer = 0; layer < shape.layers; ++layer) {
    pass.attention(layer);
    if (sparse) {
      pass.experts();
    } else {
      pass.feed_forward();
    }
  }
  return pass.head();
}

/// The second operation has no keys of its own, and reads those that the first stores.
Program shared_cache(Rig& rig) {
  Program program = make_attention(rig, {4, 2, 64, {{70, 5}, {9, 1}}});
  AttentionOp reader = std::get<AttentionOp>(program.ops[0]);
  reader.k = reader.v = {};
  reader.q = rig.updated("reader's q", rig.activation(), reader.q.rows, reader.q.cols);
  reader.out = rig.output("reader's out", rig.activation(), reader.q.rows, reader.q.cols);
  program.ops.emplace_back(reader);
  return program;
}

/// The second half of a Gemma 4 layer, twice, and a product after it: a dense branch beside experts, among norms.
Program two_branches(Rig& rig, int rows) {
  const auto floats = [&](const char* name, int cols = kHidden) { return rig.output(name, DType::f32, rows, cols); };
  const auto rms = [&] { return make_norm(rig, NormKind::rms, kHidden); };
  const Tensor x = rig.updated("x", DType::f32, rows, kHidden);
  const Tensor inner = rig.output("inner", rig.activation(), rows, kInner);
  const Tensor dense = floats("dense");
  const Tensor routed = floats("routed");
  const Tensor sum = floats("sum");
  const Tensor scales = rig.input("scales", DType::f32, 1, std::vector{0.5F, 1.5F});
  const Tensor scale_index = rig.indices("scale_index", rig.random().integers(rows, 0, 2));
  // No score outweighs this bias, so rounding cannot change the choice of experts.
  const Tensor bias = rig.input("bias", DType::f32, 1, std::vector<float>{0, 9, 0, 0, 0, 0, 5, 0});
  const RouteOp route = make_route(rig, {.logits = floats("logits", kExperts), .rank_bias = bias}, kChosen);
  ExpertsOp experts = make_experts_settings(rig, {rows, kHidden, 64, kExperts, kChosen});
  experts.in = x;
  experts.ids = route.ids;
  experts.weights = route.weights;
  experts.out = routed;
  const std::vector<Op> half_layer{
      LinearOp{.in = x,
               .norm = rms(),
               .weight = rig.matrix(2 * kInner, kHidden),
               .activation = Activation::gelu_tanh,
               .gated = true,
               .out = inner},
      LinearOp{.in = inner, .weight = rig.matrix(kHidden, kInner), .out = dense},
      LinearOp{.in = x, .norm = rms(), .weight = rig.matrix({{kExperts, rig.stored()}}, kHidden), .out = route.logits},
      route,
      experts,
      NormOp{.in = dense, .norm = rms(), .out = sum},
      NormOp{.in = routed, .norm = rms(), .addend = sum, .out = sum},
      NormOp{.in = sum, .norm = rms(), .addend = x, .scales = scales, .scale_index = scale_index, .out = x}};
  Program program{.ops = half_layer};
  program.ops.insert(program.ops.end(), half_layer.begin(), half_layer.end());
  program.ops.emplace_back(LinearOp{.in = x, .norm = rms(), .weight = rig.matrix(64, kHidden), .out = floats("y", 64)});
  return program;
}

/// Norms and products at random among a few tensors, two of which are the same rows but one apart. Whichever of them a
/// back end runs as one, the result must be that of running them in order.
Program tangled_rows(Rig& rig, uint64_t seed) {
  constexpr int kRows = 12;
  constexpr int kCols = 64;
  RandomStream choices(seed);  // The operations must be the same in every round.
  const Tensor tall = rig.updated("tall", DType::f32, kRows + 1, kCols);
  const std::array<Tensor, 5> tensors{
      tall.row_slice(0, kRows), tall.row_slice(1, kRows), rig.updated("a", DType::f32, kRows, kCols, 2),
      rig.updated("b", DType::f32, kRows, kCols, 3), rig.updated("c", DType::f32, kRows, kCols, 4)};
  Program program;
  while (program.ops.size() < 14) {
    const int out = choices.below(5);
    const int in = choices.below(5);
    const int addend = choices.below(5);
    if (in + out == 1 || addend + out == 1) continue;  // One operation may not itself use both.
    const Norm norm = make_norm(rig, choices.below(4) > 0 ? NormKind::rms : NormKind::none, kCols);
    if (in != out && choices.below(4) == 0) {
      program.ops.emplace_back(
          LinearOp{.in = tensors[in], .norm = norm, .weight = rig.matrix(kCols, kCols), .out = tensors[out]});
    } else {
      const Tensor added = choices.below(2) == 0 ? tensors[addend] : Tensor{};
      program.ops.emplace_back(NormOp{.in = tensors[in], .norm = norm, .addend = added, .out = tensors[out]});
    }
  }
  return program;
}

Program large_input(Rig& rig) {
  const NormOp op{.in = rig.input("in", DType::f32, 150, 2047), .out = rig.output("out", DType::f32, 150, 2047)};
  Program program{.ops = {op}};
  rig.send_with(program, op.in);
  return program;
}

}  // namespace

void add_program_cases(std::vector<Case>& table) {
  const std::vector<std::pair<const char*, std::vector<Sequence>>> batches{
      {"decode", {{65, 1}}},
      {"batched_decode", {{20, 1}, {130, 1}, {3, 1}, {64, 1}}},
      {"prefill", {{10, 37}, {80, 1}}}};
  for (const auto& [name, sequences] : batches) {
    const AttentionShape shape{.heads = 4,
                               .kv_heads = 2,
                               .head_size = 64,
                               .sequences = sequences,
                               .qk_norm = NormKind::rms,
                               .layers = 2,
                               .stepping = true};
    for (const bool sparse : {false, true}) {
      table.push_back({fmt::format("program/{}_{}", sparse ? "sparse" : "dense", name),
                       [=](Rig& rig) { return forward_pass(rig, shape, sparse); }, Use::check_chain});
    }
  }
  for (const int rows : {2, 70}) {
    table.push_back({fmt::format("program/two_branches/{}", rows), [=](Rig& rig) { return two_branches(rig, rows); },
                     Use::check_chain});
  }
  table.push_back({"program/two_branches/fp8",
                   [](Rig& rig) {
                     rig.pack(WeightFormat::fp8(rig.stored()), {.rounds_input = true});
                     return two_branches(rig, 24);
                   },
                   Use::check_chain});
  for (uint64_t seed = 0; seed < 24; ++seed) {
    table.push_back({fmt::format("program/tangled_rows/{}", seed), [=](Rig& rig) { return tangled_rows(rig, seed); },
                     Use::check_chain});
  }
  table.push_back({"program/shared_cache", shared_cache});
  table.push_back({"program/large_input", large_input});
}

}  // namespace impasto::test

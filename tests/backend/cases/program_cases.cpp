// Whole forward passes: each operation waits for the one before it, and the layers share their scratch tensors.

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "backend/cases/builders.hpp"

namespace impasto::test {
namespace {

constexpr int kWidth = 96;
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
  table.push_back({"program/shared_cache", shared_cache});
  table.push_back({"program/large_input", large_input});
}

}  // namespace impasto::test

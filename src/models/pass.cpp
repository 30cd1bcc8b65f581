#include "models/pass.hpp"

#include <algorithm>
#include <typeinfo>

#include "models/adapted_matrix.hpp"

namespace impasto {
namespace {

constexpr size_t kTensorAlignment = 256;
constexpr size_t kInputAlignment = 16;

Tensor take_tensor(Arena& arena, DType dtype, int rows, int cols) {
  return Tensor::dense(arena.take(size_of(dtype) * rows * cols), dtype, rows, cols);
}

}  // namespace

Pass::Pass(Backend& backend)
    : backend_(&backend),
      activation_dtype_(backend.activation_dtype()),
      scratch_(backend, kTensorAlignment),
      lasting_(backend, kTensorAlignment),
      inputs_(backend, kInputAlignment) {}

void Pass::begin(const Batch& batch) {
  batch_ = &batch;
  for (Arena* arena : {&scratch_, &lasting_, &inputs_}) arena->clear();
  program_.ops.clear();
  program_.inputs.clear();
  program_.input_bytes.clear();
  phases_.clear();
  logits_ = {};
  tapped_ = {};
  media_features_.clear();
  tokens_ = input<Token>(batch.tokens);
  positions_ = input<int>(batch.positions);
  if (wants_summaries()) summary_rows_ = input<int>(batch.summary_rows);
}

void Pass::add(const Op& op) {
  const auto* product = std::get_if<LinearOp>(&op);
  if (product != nullptr && typeid(*product->weight) == typeid(AdaptedMatrix)) {
    static_cast<const AdaptedMatrix*>(product->weight)->multiply(*this, *product);
    return;
  }
  program_.ops.push_back(op);
  phases_.push_back(phase_);
}

Tensor Pass::scratch(DType dtype, int rows, int cols) { return take_tensor(scratch_, dtype, rows, cols); }

Tensor Pass::lasting(DType dtype, int rows, int cols) { return take_tensor(lasting_, dtype, rows, cols); }

Tensor Pass::add_input(DType dtype, int size) {
  const Tensor tensor = take_tensor(inputs_, dtype, 1, size);
  const size_t bytes = round_up(tensor.row_bytes(), kInputAlignment);
  const size_t offset = program_.input_bytes.size();
  program_.input_bytes.resize(offset + bytes);
  newest_input_ = program_.input_bytes.data() + offset;

  std::vector<Input>& inputs = program_.inputs;
  if (!inputs.empty() && inputs_.mark().used > bytes) {  // it follows the last one in the same block
    inputs.back().size += bytes;
  } else {
    inputs.push_back({tensor.data, offset, bytes});
  }
  return tensor;
}

Tensor Pass::embed(const Matrix& table, Tensor ids, float scale) {
  const Tensor out = floats(ids.cols, table.cols());
  add(EmbedOp{.table = &table, .ids = ids, .scale = scale, .out = out});
  return out;
}

void Pass::copy(Tensor in, Tensor out) { add(NormOp{.in = in, .out = out}); }

Tensor Pass::embed_batch(const Matrix& table, float scale) {
  phase("embedding");
  const Tensor x = embed(table, tokens_, scale);
  for (const auto& [first_row, features] : batch_->media) {
    const Tensor flat = input<float>({features.row<float>(0), features.elements()});
    media_features_.push_back(Tensor::dense(flat.data, DType::f32, features.rows, features.cols));
    copy(media_features_.back().col_slice(0, x.cols), x.row_slice(first_row, features.rows));
  }
  return x;
}

void Pass::reach(int depth, Tensor x) {
  for (size_t index = 0; depth > 0 && index < media_features_.size(); ++index) {
    const Tensor features = media_features_[index];
    if (features.cols / x.cols <= depth) continue;
    const Tensor rows = x.row_slice(batch_->media[index].first_row, features.rows);
    add_normalized(features.col_slice(depth * x.cols, x.cols), {}, rows);
  }
  const std::vector<int>& taps = batch_->taps;
  for (int index = 0; index < std::ssize(taps); ++index) {
    if (taps[index] != depth) continue;
    if (!tapped_) tapped_ = lasting(DType::f32, x.rows, static_cast<int>(taps.size()) * x.cols);
    copy(x, tapped_.col_slice(index * x.cols, x.cols));
  }
}

Tensor Pass::gather(Tensor in, Tensor rows) {
  const Tensor out = floats(rows.cols, in.cols);
  add(CopyRowsOp{.in = in, .from = rows, .out = out});
  return out;
}

Tensor Pass::normalize(Tensor in, const Norm& norm) {
  const Tensor out = floats(in.rows, in.cols);
  add(NormOp{.in = in, .norm = norm, .out = out});
  return out;
}

void Pass::add_normalized(Tensor in, const Norm& norm, Tensor sum) {
  add(NormOp{.in = in, .norm = norm, .addend = sum, .out = sum});
}

Tensor Pass::project(Tensor in, const Norm& norm, const Linear& linear) {
  const Tensor out = activations(in.rows, linear.weight->rows());
  add(LinearOp{.in = in, .norm = norm, .weight = linear.weight, .bias = linear.bias, .out = out});
  return out;
}

Tensor Pass::linear(Tensor in, const Norm& norm, const Linear& linear, Activation activation) {
  const Tensor out = floats(in.rows, linear.weight->rows());
  add(LinearOp{
      .in = in, .norm = norm, .weight = linear.weight, .bias = linear.bias, .activation = activation, .out = out});
  return out;
}

void Pass::add_linear(Tensor in, const Linear& linear, Tensor sum) {
  add(LinearOp{.in = in, .weight = linear.weight, .bias = linear.bias, .accumulate = true, .out = sum});
}

Tensor Pass::summary_rows(Tensor x) {
  phase("head");
  const std::vector<int>& rows = batch_->summary_rows;
  const int count = static_cast<int>(rows.size());
  int leading = 0;
  while (leading < count && rows[leading] == leading) ++leading;
  return leading == count ? x.row_slice(0, count) : gather(x, summary_rows_);
}

Linear Pass::narrow(const Linear& head) {
  const int first = batch_->head_rows.first;
  const int count = std::min(batch_->head_rows.end, head.weight->rows()) - first;
  if (count == head.weight->rows()) return head;
  std::unique_ptr<Matrix>& view = views_[{head.weight, first, count}];
  if (!view) view = backend_->view_rows(*head.weight, first, count);
  return {view.get(), head.bias ? head.bias.col_slice(first, count) : Tensor{}};
}

void Pass::summarize(Tensor hidden, const Norm& norm, const Linear& head, float soft_cap, Tensor probabilities) {
  phase("head");
  const Tensor logits = linear(hidden, norm, narrow(head));
  const int partners = batch_->unconditional_rows;
  const int draws = logits.rows - partners;
  logits_ = logits.row_slice(0, draws);
  phase("vocabulary pass");
  add(SummarizeOp{.logits = logits_,
                  .soft_cap = soft_cap,
                  .keep_logits = batch_->keep_logits,
                  .probabilities = probabilities ? probabilities.row_slice(0, draws) : Tensor{},
                  .unconditional = partners > 0 ? logits.row_slice(draws, partners) : Tensor{},
                  .noise_offset = batch_->head_rows.first});
}

}  // namespace impasto

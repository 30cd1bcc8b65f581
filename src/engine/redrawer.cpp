#include "engine/redrawer.hpp"

#include <cstring>

#include "engine/batch_builder.hpp"

namespace impasto {
namespace {

/// The row's index comes as input, so that every redraw is the same program.
constexpr size_t kIndexBytes = 16;

int mask_words(int tokens) { return (tokens + 31) / 32; }
size_t input_bytes_for(int tokens) { return round_up(kIndexBytes + mask_words(tokens) * sizeof(uint32_t), 256); }

}  // namespace

RowSummary PassRedrawer::redraw(int query, std::span<const uint32_t> allowed) {
  const int32_t index = draws_[query];
  const Tensor logits = pass_->logits();
  const Token first_token = pass_->batch().head_rows.first;
  const size_t row_offset = input_bytes_for(vocabulary_);
  if (!memory_) memory_ = backend_->allocate(row_offset + vocabulary_ * sizeof(float));
  auto* memory = static_cast<std::byte*>(memory_.get());
  const Tensor row = Tensor::dense(memory + row_offset, DType::f32, 1, logits.cols);

  program_.input_bytes.resize(input_bytes_for(logits.cols));
  program_.inputs = {{memory, 0, program_.input_bytes.size()}};
  std::memcpy(program_.input_bytes.data(), &index, sizeof index);
  Tensor mask;
  if (!allowed.empty()) {
    mask = Tensor::dense(memory + kIndexBytes, DType::i32, 1, mask_words(logits.cols));
    std::memcpy(program_.input_bytes.data() + kIndexBytes, allowed.data() + first_token / 32, mask.row_bytes());
  }
  program_.ops = {
      CopyRowsOp{.in = logits, .from = Tensor::dense(memory, DType::i32, 1, 1), .out = row},
      SummarizeOp{.logits = row, .allowed = mask, .noise_offset = first_token},
  };
  Draw draw = pass_->program().draws[index];
  draw.first_adjustment = draw.adjustment_count = 0;  // the kept logits are adjusted and guided
  draw.partner = -1;
  program_.draws = {draw};

  RowSummary summary;
  backend_->run(program_, {&summary, 1});
  return in_vocabulary(summary, pass_->batch());
}

RowSummary PassRedrawer::replace(int query, std::span<const float> logits) {
  backend_->upload(pass_->logits().row_slice(draws_[query], 1).data, logits.data(), logits.size_bytes());
  return redraw(query, {});
}

}  // namespace impasto

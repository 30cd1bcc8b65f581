#include "engine/speculation/draft_batch.hpp"

#include <algorithm>

#include "cache/layouts.hpp"

namespace impasto {

DraftBatch::DraftBatch(const Backend& backend, const DraftShape& shape, int groups, int model_vocabulary,
                       Program& program)
    : backend_(&backend),
      shape_(&shape),
      groups_(groups),
      vocabulary_(std::min(model_vocabulary, shape.network.vocabulary)),
      program_(&program) {
  program.layouts.resize(groups);
  if (!shape.head_tokens.empty()) head_rows_.assign(vocabulary_, -1);
  for (int row = 0; row < std::ssize(shape.head_tokens); ++row) head_rows_[shape.head_tokens[row]] = row;
}

void DraftBatch::clear() {
  batch_.tokens.clear();
  batch_.positions.clear();
  batch_.summary_rows.clear();
  sources_.clear();
  leading_ = 0;
  program_->draws.clear();
  program_->adjustments.clear();
  clear_layouts(program_->layouts);
}

int DraftBatch::add(const DraftRun& run) {
  const int first_row = batch_.rows();
  const auto count = static_cast<int>(run.tokens.size());
  for (int index = 0; index < count; ++index) {
    batch_.tokens.push_back(run.tokens[index] < vocabulary_ ? run.tokens[index] : 0);
    batch_.positions.push_back(run.first_position + index);
    sources_.push_back(run.first_source < 0 ? -1 : run.first_source + index);
  }
  run.cache->lay_out(run.first_entry, run.first_entry + count, run.blocks, first_row, program_->layouts);
  if (leading_ > 0 && !shape_->all_rows_attend) {
    for (KvLayout& layout : std::span(program_->layouts).first(groups_)) layout.segments.pop_back();
  }
  return first_row;
}

/// Attention takes at least one query. Where there is none, a row of padding looks at the first slot.
void DraftBatch::end_leading_rows() {
  const bool is_empty = batch_.rows() == 0;
  leading_ = backend_->padded_rows(std::max(batch_.rows(), 1));
  pad(leading_);
  if (!is_empty) return;
  for (KvLayout& layout : std::span(program_->layouts).first(groups_)) layout.segments.push_back({0, 1});
}

void DraftBatch::pad(int rows) {
  batch_.tokens.resize(rows);
  batch_.positions.resize(rows);
  sources_.resize(rows, -1);
  pad_layouts(program_->layouts, groups_, rows);
}

/// With the model's own random numbers, a drafter whose probabilities are near the model's mostly draws the same token.
/// Those go by the row of the head, so a head with tokens of its own can only offer its best.
void DraftBatch::add_draw(int row, const Sampling& sampling, int position) {
  batch_.summary_rows.push_back(row);
  Draw draw{.key = {sampling.seed, static_cast<uint32_t>(position), sampling.step},
            .first_adjustment = static_cast<int>(program_->adjustments.size())};
  add_adjustments(sampling.adjustments);
  draw.adjustment_count = static_cast<int>(program_->adjustments.size()) - draw.first_adjustment;
  if (head_rows_.empty()) {
    draw.temperature = sampling.temperature;
    draw.draw_temperature = sampling.draw_temperature;
    draw.filters = sampling.filters;
    draw.drawable = sampling.drawable;
    if (vocabulary_ < shape_->network.vocabulary) draw.drawable.end = std::min(draw.drawable.end, vocabulary_);
  }
  program_->draws.push_back(draw);
}

void DraftBatch::add_adjustments(std::span<const Adjustment> adjustments) {
  std::vector<Adjustment>& all = program_->adjustments;
  const auto first = std::ssize(all);
  for (Adjustment adjustment : adjustments) {
    if (adjustment.token >= vocabulary_) break;
    if (!head_rows_.empty()) adjustment.token = head_rows_[adjustment.token];
    if (adjustment.token >= 0) all.push_back(adjustment);
  }
  if (!head_rows_.empty()) std::ranges::sort(all.begin() + first, all.end(), {}, &Adjustment::token);
}

const Batch& DraftBatch::finish() {
  if (batch_.rows() > leading_) pad(leading_ + backend_->padded_rows(batch_.rows() - leading_));
  if (!shape_->all_rows_attend) {
    for (KvLayout& layout : std::span(program_->layouts).first(groups_)) layout.visible.resize(leading_);
  }
  std::vector<int>& rows = batch_.summary_rows;
  if (rows.empty()) return batch_;
  const int count = backend_->padded_rows(static_cast<int>(rows.size()));
  while (std::ssize(rows) < count) rows.push_back(std::min(rows.back() + 1, leading_ - 1));
  program_->draws.resize(count);
  return batch_;
}

Token DraftBatch::token_of(const RowSummary& summary) const {
  const Token row = summary.draw.token;
  return head_rows_.empty() ? std::min(row, vocabulary_ - 1) : shape_->head_tokens[row];
}

}  // namespace impasto

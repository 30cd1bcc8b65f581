#include "engine/batch_builder.hpp"

#include <algorithm>

#include "cache/layouts.hpp"

namespace impasto {

BatchBuilder::BatchBuilder(const Backend& backend, const NetworkShape& shape, Program& program)
    : backend_(&backend), shape_(&shape), program_(&program) {
  program.layouts.resize(shape.cache_groups.size());
}

const Batch& BatchBuilder::build(std::span<Piece> pieces) {
  clear();
  batch_.head_rows = find_head_rows(pieces);
  for (const Piece::Kind kind : {Piece::Kind::canvas, Piece::Kind::plain, Piece::Kind::twin}) {
    for (Piece& piece : pieces) {
      if (piece.kind == kind) add_rows(piece);
    }
  }
  pad_rows();
  if (program_->draws.empty()) return batch_;

  pad_summary_rows();
  program_->draws.resize(batch_.summary_rows.size());
  if (twin_rows_.empty()) return batch_;
  batch_.summary_rows.insert(batch_.summary_rows.end(), twin_rows_.begin(), twin_rows_.end());
  pad_summary_rows();
  batch_.unconditional_rows = static_cast<int>(batch_.summary_rows.size() - program_->draws.size());
  return batch_;
}

void BatchBuilder::clear() {
  batch_.tokens.clear();
  batch_.positions.clear();
  batch_.summary_rows.clear();
  batch_.canvases.clear();
  batch_.media.clear();
  batch_.coordinates.clear();
  batch_.taps.clear();
  batch_.keep_logits = false;
  batch_.unconditional_rows = 0;
  program_->draws.clear();
  program_->adjustments.clear();
  clear_layouts(program_->layouts);
  twin_rows_.clear();
  guided_draws_ = 0;
  shared_adjustments_.clear();
}

TokenRange BatchBuilder::find_head_rows(std::span<const Piece> pieces) const {
  const int vocabulary = shape_->vocabulary;
  TokenRange drawable{vocabulary, 0};
  for (const Piece& piece : pieces) {
    if (piece.kind == Piece::Kind::twin) continue;
    if (piece.kind == Piece::Kind::canvas || piece.span->wants_logits) return {0, vocabulary};
    for (const Query& query : piece.queries()) {
      drawable.first = std::min(drawable.first, query.sampling.drawable.first);
      drawable.end = std::max(drawable.end, std::min(query.sampling.drawable.end, vocabulary));
    }
  }
  if (drawable.first >= drawable.end) return {0, vocabulary};
  return {drawable.first / kViewRows * kViewRows,
          std::min(static_cast<Token>(round_up(drawable.end, kViewRows)), vocabulary)};
}

void BatchBuilder::add_rows(Piece& piece) {
  const Span& span = *piece.span;
  const Lane& lane = *piece.lane;
  const int first_row = batch_.rows();
  piece.first_row = first_row;
  for (int row = piece.first; row < piece.end; ++row) {
    batch_.tokens.push_back(span.tokens[row]);
    batch_.positions.push_back(span.start + row);
  }
  piece.cache->lay_out(piece.first_position(), piece.end_position(), piece.pattern(), first_row, program_->layouts);
  const bool is_twin = piece.kind == Piece::Kind::twin;
  if (!is_twin) lane.media.describe_rows(piece.first_position(), piece.end_position(), batch_);
  add_taps(lane.taps);

  piece.first_draw = static_cast<int>(program_->draws.size());
  for (const Query& query : piece.queries()) {
    (is_twin ? twin_rows_ : batch_.summary_rows).push_back(first_row + query.row - piece.first);
    if (!is_twin) add_draw(piece, query);
  }
  batch_.keep_logits = batch_.keep_logits || span.wants_logits || lane.may_redraw;

  if (piece.kind != Piece::Kind::canvas) return;
  batch_.canvases.push_back({.first_row = first_row,
                             .rows = span.size(),
                             .first_summary = piece.first_draw,
                             .carry = span.carry,
                             .features = span.features,
                             .is_first = !lane.has_run_canvas,
                             .state = static_cast<float*>(lane.state.get())});
}

void BatchBuilder::add_taps(std::span<const int> taps) {
  for (const int depth : taps) {
    const auto place = std::ranges::lower_bound(batch_.taps, depth);
    if (place == batch_.taps.end() || *place != depth) batch_.taps.insert(place, depth);
  }
}

void BatchBuilder::add_draw(const Piece& piece, const Query& query) {
  const Sampling& sampling = query.sampling;
  const TokenRange head = batch_.head_rows;
  const SharedAdjustments adjustments = share(sampling.adjustments);
  Draw draw{
      .temperature = sampling.temperature,
      .draw_temperature = sampling.draw_temperature,
      .filters = sampling.filters,
      .key = {sampling.seed, static_cast<uint32_t>(piece.span->start + query.row), sampling.step},
      .first_adjustment = adjustments.first,
      .adjustment_count = adjustments.count,
      .top_count = std::min(std::max(sampling.top_count, piece.lane->top_count), head.end - head.first),
  };
  if (piece.is_guided) {
    draw.partner = guided_draws_++;  // twins come in the order of their spans
    draw.guidance = piece.lane->guidance->scale();
  }
  if (sampling.drawable != TokenRange{}) {
    draw.drawable = {sampling.drawable.first - head.first, sampling.drawable.end - head.first};
  }
  program_->draws.push_back(draw);
}

BatchBuilder::SharedAdjustments BatchBuilder::share(std::span<const Adjustment> adjustments) {
  if (adjustments.empty()) return {};
  for (const SharedAdjustments& known : shared_adjustments_) {
    if (known.list.data() == adjustments.data() && known.list.size() == adjustments.size()) return known;
  }
  std::vector<Adjustment>& all = program_->adjustments;
  const auto first = static_cast<int>(all.size());
  for (Adjustment adjustment : adjustments) {
    if (!batch_.head_rows.contains(adjustment.token)) continue;
    adjustment.token -= batch_.head_rows.first;
    all.push_back(adjustment);
  }
  shared_adjustments_.push_back({adjustments, first, static_cast<int>(all.size()) - first});
  return shared_adjustments_.back();
}

void BatchBuilder::pad_rows() {
  const auto rows = static_cast<size_t>(backend_->padded_rows(batch_.rows()));
  batch_.tokens.resize(rows);
  batch_.positions.resize(rows);
  if (!batch_.coordinates.empty()) complete_coordinates(batch_);
  pad_layouts(program_->layouts, static_cast<int>(shape_->cache_groups.size()), batch_.rows());
}

/// It counts on, so that all batches of one padded size in which every row is summarized are the same program.
void BatchBuilder::pad_summary_rows() {
  std::vector<int>& rows = batch_.summary_rows;
  const int count = backend_->padded_rows(static_cast<int>(rows.size()));
  while (std::ssize(rows) < count) rows.push_back(std::min(rows.back() + 1, batch_.rows() - 1));
}

RowSummary in_vocabulary(RowSummary summary, const Batch& batch) {
  const Token first = batch.head_rows.first;
  if (first == 0) return summary;
  summary.argmax.token += first;
  summary.draw.token += first;
  for (TokenProbability& each : summary.top) each.token += first;
  return summary;
}

}  // namespace impasto

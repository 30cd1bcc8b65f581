#include "engine/scheduler.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/error.hpp"

namespace impasto {
namespace {

/// Enough to keep a GPU busy, and little enough that replies in progress do not stall behind several long prompts.
constexpr int kPassRows = 2048;

bool is_canvas(const Span& span) { return !span.carry.empty(); }

/// Where a chunk of a span that starts at row `first` ends, given room for `room` rows. It never cuts a block.
int chunk_end(const Span& span, int first, int room) {
  if (!span.keep || span.size() - first <= room) return span.size();
  const int last_boundary = span.blocks.start_of(span.start + first + room) - span.start;
  return last_boundary > first ? last_boundary
                               : std::min(span.size(), span.blocks.end_of(span.start + first) - span.start);
}

void discard(Lane& lane, std::exception_ptr failure) {
  lane.failure = std::move(failure);
  lane.cache->truncate(0);
}

}  // namespace

void Lane::clear_step() {
  spans.clear();
  summaries.clear();
  draws.clear();
  logits.clear();
  next_span = 0;
}

Scheduler::Scheduler(Backend& backend, const Network& network)
    : backend_(&backend), network_(&network), pass_(backend) {
  for (const CacheGroup& group : network.shape().cache_groups) pools_.emplace_back(backend, group);
  pass_.program().layouts.resize(pools_.size());
}

size_t Scheduler::cache_bytes_in_use() const {
  size_t bytes = 0;
  for (const PagePool& pool : pools_) bytes += pool.pages_in_use() * pool.page_bytes();
  return bytes;
}

void Scheduler::retire(Lane& lane) {
  // The next request gets the same address, so the graphs that a GPU has captured still apply.
  if (lane.state) spare_states_.push_back(std::move(lane.state));
}

void Scheduler::run_pass(std::span<Lane* const> lanes, std::vector<double>* op_seconds) {
  pieces_.clear();
  for (KvLayout& layout : pass_.program().layouts) {
    layout.pages.clear();
    layout.slots.clear();
    layout.visible.clear();
    layout.segments.clear();
  }
  int room = kPassRows;
  for (const Lane* lane : lanes) room = std::max(room, lane->chunk_rows);
  for (Lane* lane : lanes) {
    try {
      take_pieces(*lane, room);
    } catch (const Error&) {
      std::erase_if(pieces_, [&](const Piece& piece) { return piece.lane == lane; });
      discard(*lane, std::current_exception());
    }
  }
  if (pieces_.empty()) return;

  try {
    build_batch();
    pass_.begin(batch_);
    network_->forward(pass_);
    summaries_.resize(pass_.program().draws.size());
    if (op_seconds == nullptr) {
      backend_->run(pass_.program(), summaries_);
    } else {
      *op_seconds = backend_->profile(pass_.program(), summaries_);
    }
    for (const Piece& piece : pieces_) deliver(piece);
  } catch (const std::exception&) {
    for (const Piece& piece : pieces_) discard(*piece.lane, std::current_exception());
  }
}

RowSummary Scheduler::redraw(const Lane& lane, int query, std::span<const uint32_t> allowed) {
  // The row's index comes as input, so that every redraw is the same program.
  constexpr size_t kIndexBytes = 16;
  const int32_t index = lane.draws[query];
  const Tensor logits = pass_.logits();
  const size_t input_bytes = round_up(kIndexBytes + allowed.size_bytes(), 256);
  if (!redraw_memory_) redraw_memory_ = backend_->allocate(input_bytes + logits.row_bytes());
  auto* memory = static_cast<std::byte*>(redraw_memory_.get());
  const Tensor row = Tensor::dense(memory + input_bytes, DType::f32, 1, logits.cols);

  Program& program = redraw_program_;
  program.inputs = {{memory, 0, input_bytes}};
  program.input_bytes.resize(input_bytes);
  std::memcpy(program.input_bytes.data(), &index, sizeof index);
  std::memcpy(program.input_bytes.data() + kIndexBytes, allowed.data(), allowed.size_bytes());
  program.ops = {
      CopyRowsOp{.in = logits, .from = Tensor::dense(memory, DType::i32, 1, 1), .out = row},
      SummarizeOp{.logits = row,
                  .allowed = Tensor::dense(memory + kIndexBytes, DType::i32, 1, static_cast<int>(allowed.size()))},
  };
  program.draws = {pass_.program().draws[index]};
  program.draws.front().first_adjustment = program.draws.front().adjustment_count = 0;  // the kept logits have them

  RowSummary summary;
  backend_->run(program, {&summary, 1});
  return summary;
}

RowSummary Scheduler::replace(const Lane& lane, int query, std::span<const float> logits) {
  backend_->upload(pass_.logits().row_slice(lane.draws[query], 1).data, logits.data(), logits.size_bytes());
  return redraw(lane, query, std::vector((logits.size() + 31) / 32, ~0U));
}

void Scheduler::take_pieces(Lane& lane, int& room) {
  int own_room = lane.chunk_rows;
  const Span* previous = nullptr;
  while (!lane.is_step_done() && room > 0) {
    const Span& span = lane.spans[lane.next_span];
    // A span that overwrites what an earlier one stores must wait for the next pass.
    if (previous != nullptr && (!previous->keep || span.start != previous->end() || own_room <= 0)) return;
    if (lane.next_row == 0) begin_span(lane, span);

    const int first = lane.next_row;
    int end = chunk_end(span, first, std::min(room, own_room));
    // Only the last pass's logits are there to draw from again.
    if (lane.may_redraw && !span.queries.empty() && end > span.queries.front().row) end = span.size();
    if (end > first) {
      lane.cache->reserve(span.start + end);
      if (span.keep) lane.cache->keep(span.tokens.subspan(first, end - first), span.blocks);
      pieces_.push_back({&lane, &span, first, end});
      room -= end - first;
      own_room -= end - first;
    }
    lane.next_row = end;
    if (end < span.size()) return;
    lane.next_row = 0;
    ++lane.next_span;
    previous = &span;
  }
}

void Scheduler::begin_span(Lane& lane, const Span& span) {
  if (span.keep) {
    const int before_queries = span.queries.empty() ? span.size() : span.queries.front().row;
    lane.next_row = lane.cache->reusable(span.start, span.tokens, span.blocks, before_queries);
    lane.reused_rows += lane.next_row;
  }
  lane.cache->truncate(span.start + lane.next_row);

  const size_t state_floats = network_->shape().state_floats;
  if (!is_canvas(span) || lane.state || state_floats == 0) return;
  if (spare_states_.empty()) spare_states_.push_back(backend_->allocate(state_floats * sizeof(float)));
  lane.state = std::move(spare_states_.back());
  spare_states_.pop_back();
}

void Scheduler::build_batch() {
  Program& program = pass_.program();
  batch_.tokens.clear();
  batch_.positions.clear();
  batch_.summary_rows.clear();
  batch_.canvases.clear();
  batch_.keep_logits = false;
  program.draws.clear();
  program.adjustments.clear();
  shared_adjustments_.clear();

  // With canvases first, their rows stay where they are however many tokens a step commits.
  for (const bool canvases : {true, false}) {
    for (Piece& piece : pieces_) {
      if (is_canvas(*piece.span) == canvases) add_rows(piece);
    }
  }

  const auto rows = static_cast<size_t>(backend_->padded_rows(batch_.rows()));
  batch_.tokens.resize(rows);
  batch_.positions.resize(rows);
  // Any layouts after the cache's are the network's own, and it fills them as it records the pass.
  for (KvLayout& layout : std::span(program.layouts).first(pools_.size())) {
    layout.slots.resize(rows, -1);
    layout.visible.resize(rows, {0, 1});
  }
  if (program.draws.empty()) return;
  program.draws.resize(backend_->padded_rows(static_cast<int>(program.draws.size())));
  batch_.summary_rows.resize(program.draws.size(), batch_.summary_rows.back());
}

void Scheduler::add_rows(Piece& piece) {
  const Span& span = *piece.span;
  Lane& lane = *piece.lane;
  const int first_row = batch_.rows();
  for (int row = piece.first; row < piece.end; ++row) {
    batch_.tokens.push_back(span.tokens[row]);
    batch_.positions.push_back(span.start + row);
  }
  lane.cache->lay_out(span.start + piece.first, span.start + piece.end, span.blocks, first_row,
                      pass_.program().layouts);

  piece.first_draw = static_cast<int>(batch_.summary_rows.size());
  for (const Query& query : span.queries) {
    if (query.row < piece.first || query.row >= piece.end) continue;
    batch_.summary_rows.push_back(first_row + query.row - piece.first);
    add_draw(query.sampling, span.start + query.row);
    ++piece.draws;
  }
  batch_.keep_logits = batch_.keep_logits || span.wants_logits || lane.may_redraw;

  if (!is_canvas(span)) return;
  batch_.canvases.push_back({.first_row = first_row,
                             .rows = span.size(),
                             .first_summary = piece.first_draw,
                             .carry = span.carry,
                             .features = span.features,
                             .is_first = !lane.has_run_canvas,
                             .state = static_cast<float*>(lane.state.get())});
  lane.has_run_canvas = true;
}

void Scheduler::add_draw(const Sampling& sampling, int position) {
  Program& program = pass_.program();
  const std::span<const Adjustment> adjustments = sampling.adjustments;
  auto shared = std::ranges::find_if(shared_adjustments_, [&](const SharedAdjustments& known) {
    return known.list.data() == adjustments.data() && known.list.size() == adjustments.size();
  });
  if (shared == shared_adjustments_.end()) {
    shared = shared_adjustments_.insert(shared, {adjustments, static_cast<int>(program.adjustments.size())});
    program.adjustments.insert(program.adjustments.end(), adjustments.begin(), adjustments.end());
  }
  program.draws.push_back({
      .temperature = sampling.temperature,
      .draw_temperature = sampling.draw_temperature,
      .filters = sampling.filters,
      .key = {sampling.seed, static_cast<uint32_t>(position), sampling.step},
      .first_adjustment = shared->first,
      .adjustment_count = static_cast<int>(adjustments.size()),
      .top_count = sampling.top_count,
  });
}

void Scheduler::deliver(const Piece& piece) {
  Lane& lane = *piece.lane;
  if (lane.failure) return;
  lane.cache->release_old_pages();
  const auto summaries = std::span(summaries_).subspan(piece.first_draw, piece.draws);
  if (std::ranges::any_of(summaries, [](const RowSummary& row) { return std::isnan(row.entropy); })) {
    discard(lane, std::make_exception_ptr(
                      Error(ErrorKind::bad_checkpoint,
                            "the model's logits are not numbers; if it overflows in float16, use --dtype bfloat16 or "
                            "float32, and otherwise fetch its weights again")));
    lane.state.reset();
    for (PagePool& pool : pools_) pool.scrub();
    return;
  }
  lane.summaries.insert(lane.summaries.end(), summaries.begin(), summaries.end());
  for (int i = 0; i < piece.draws; ++i) lane.draws.push_back(piece.first_draw + i);

  if (!piece.span->wants_logits || piece.draws == 0) return;
  const Tensor logits = pass_.logits().row_slice(piece.first_draw, piece.draws);
  const size_t held = lane.logits.size();
  lane.logits.resize(held + logits.elements());
  backend_->download(lane.logits.data() + held, logits.data, logits.elements() * sizeof(float));
}

}  // namespace impasto

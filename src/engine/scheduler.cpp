#include "engine/scheduler.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"

namespace impasto {
namespace {

/// Enough to keep a GPU busy, and little enough that replies in progress do not stall behind several long prompts.
constexpr int kPassRows = 2048;

void discard(Lane& lane, std::exception_ptr failure) {
  lane.failure = std::move(failure);
  lane.cache->truncate(0);
  if (lane.twin_cache) lane.twin_cache->truncate(0);
}

}  // namespace

Scheduler::Scheduler(Backend& backend, const Network& network)
    : backend_(&backend),
      network_(&network),
      pass_(backend),
      builder_(backend, network.shape(), pass_.program()),
      redrawer_(backend, pass_, network.shape().vocabulary) {}

void Scheduler::provide_for(std::span<const Track> tracks) {
  for (const Track& track : tracks) {
    if (std::ranges::count(pools_, track.kind, &PagePool::kind) == 0) {
      pools_.emplace_back(*backend_, track.kind.group, track.kind.packing);
    }
  }
}

std::unique_ptr<SequenceCache> Scheduler::make_cache(std::span<const Track> tracks) {
  provide_for(tracks);
  return std::make_unique<SequenceCache>(tracks, pools_);
}

std::unique_ptr<SequenceCache> Scheduler::make_cache() {
  return make_cache(CacheSettings().tracks_for({network_->shape().cache_groups, backend_->cache_dtype()}));
}

size_t Scheduler::cache_bytes_in_use() const {
  size_t bytes = 0;
  for (const PagePool& pool : pools_) bytes += pool.pages_in_use() * pool.page_bytes();
  return bytes;
}

Redrawer& Scheduler::redrawer(const Lane& lane) {
  redrawer_.aim(lane.draws);
  return redrawer_;
}

void Scheduler::retire(Lane& lane) {
  // The next request gets the same address, so the graphs that a GPU has captured still apply.
  if (lane.state) spare_states_.push_back(std::move(lane.state));
}

int Scheduler::run_pass(std::span<Lane* const> lanes, std::vector<double>* op_seconds) {
  if (const auto suspect = std::ranges::find(lanes, true, &Lane::is_suspect); suspect != lanes.end()) {
    (*suspect)->is_suspect = false;
    lanes = {suspect, 1};
  }
  const int rows = choose_pieces(lanes);
  if (pieces_.empty()) return 0;

  try {
    run_pieces(op_seconds);
  } catch (const std::exception&) {
    if (pieces_.front().lane == pieces_.back().lane) {
      discard(*pieces_.front().lane, std::current_exception());
    } else {
      put_back(pieces_);
      for (const Piece& piece : pieces_) piece.lane->is_suspect = true;
    }
    return 0;
  }
  for (const Piece& piece : pieces_) {
    try {
      if (!piece.lane->failure) deliver(piece);
    } catch (const std::exception&) {
      discard(*piece.lane, std::current_exception());
    }
  }
  return rows;
}

int Scheduler::choose_pieces(std::span<Lane* const> lanes) {
  pieces_.clear();
  int most_rows = kPassRows;
  for (const Lane* lane : lanes) most_rows = std::max(most_rows, lane->chunk_rows);
  int rows = 0;
  for (Lane* lane : lanes) {
    try {
      lend_state(*lane);
      rows += take_pieces(*lane, std::min(most_rows - rows, lane->chunk_rows), pieces_);
    } catch (const std::exception&) {
      std::erase_if(pieces_, [&](const Piece& piece) { return piece.lane == lane; });
      discard(*lane, std::current_exception());
    }
  }
  return rows;
}

void Scheduler::lend_state(Lane& lane) {
  const size_t state_floats = network_->shape().state_floats;
  if (lane.state || state_floats == 0) return;
  if (std::ranges::all_of(lane.spans, [](const Span& span) { return span.carry.empty(); })) return;
  if (spare_states_.empty()) spare_states_.push_back(backend_->allocate(state_floats * sizeof(float)));
  lane.state = std::move(spare_states_.back());
  spare_states_.pop_back();
}

void Scheduler::run_pieces(std::vector<double>* op_seconds) {
  pass_.begin(builder_.build(pieces_));
  network_->forward(pass_);
  summaries_.resize(pass_.program().draws.size());
  if (op_seconds == nullptr) {
    backend_->run(pass_.program(), summaries_);
  } else {
    *op_seconds = backend_->profile(pass_.program(), summaries_);
  }
}

void Scheduler::deliver(const Piece& piece) {
  Lane& lane = *piece.lane;
  piece.cache->release_old_pages();
  if (piece.kind == Piece::Kind::twin) return;
  if (piece.kind == Piece::Kind::canvas) lane.has_run_canvas = true;
  if (piece.kind == Piece::Kind::plain && !lane.taps.empty()) {
    lane.tapped = {piece.first_row, piece.first_position(), piece.end_position()};
  }

  const auto count = static_cast<int>(piece.queries().size());
  for (int draw = piece.first_draw; draw < piece.first_draw + count; ++draw) {
    if (std::isnan(summaries_[draw].entropy)) {
      fail_overflowed(lane);
      return;
    }
    lane.summaries.push_back(in_vocabulary(summaries_[draw], pass_.batch()));
    lane.draws.push_back(draw);
  }
  if (!piece.span->wants_logits || count == 0) return;
  const Tensor logits = pass_.logits().row_slice(piece.first_draw, count);
  const size_t held = lane.logits.size();
  lane.logits.resize(held + logits.elements());
  backend_->download(lane.logits.data() + held, logits.data, logits.elements() * sizeof(float));
}

void Scheduler::fail_overflowed(Lane& lane) {
  discard(lane, std::make_exception_ptr(
                    Error(ErrorKind::bad_checkpoint,
                          "the model's logits are not numbers; if it overflows in float16, use --dtype bfloat16 or "
                          "float32, and otherwise fetch its weights again")));
  lane.state.reset();
  lane.has_overflowed = true;
  scrub();
}

void Scheduler::scrub() {
  for (PagePool& pool : pools_) pool.scrub();
}

}  // namespace impasto

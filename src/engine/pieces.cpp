#include "engine/pieces.hpp"

#include <algorithm>
#include <utility>

namespace impasto {
namespace {

int first_query_row(const Span& span) { return span.queries.empty() ? span.size() : span.queries.front().row; }

/// Where a chunk of a span that starts at row `first` ends, given room for `room` rows. It never cuts a block,
/// or a medium whose rows see each other.
int chunk_end(const Span& span, const Pattern& pattern, int first, int room) {
  if (!span.keep || span.size() - first <= room) return span.size();
  const int last_boundary = pattern.cut_before(span.start + first + room) - span.start;
  return last_boundary > first ? last_boundary
                               : std::min(span.size(), pattern.cut_after(span.start + first + 1) - span.start);
}

/// The rows that can run in an earlier pass than the span's queries.
int rows_ahead_of_queries(const Span& span) {
  if (span.queries.empty()) return span.size();
  return span.keep ? std::max(0, span.blocks.start_of(span.start + first_query_row(span)) - span.start) : 0;
}

/// Returns how many of the span's rows the cache holds already, and makes it forget what follows them.
int skip_cached(SequenceCache& cache, const Span& span, const Pattern& pattern) {
  const int cached = span.keep ? cache.reusable(span.start, span.tokens, pattern, first_query_row(span)) : 0;
  cache.truncate(span.start + cached);
  return cached;
}

class Cutter {
 public:
  Cutter(Lane& lane, int room, std::vector<Piece>& pieces) : lane_(&lane), room_(room), pieces_(&pieces) {}

  int room() const { return room_; }

  /// Returns whether it came to the end of the lane's next span.
  bool cut_next_span() {
    Lane::Cursor& next = lane_->next;
    const Span& span = lane_->spans[next.span];
    const Pattern pattern(span.blocks, lane_->media.insets());
    const Span* twin = lane_->guidance ? &lane_->guidance->twin(next.span) : nullptr;
    if (twin != nullptr && twin->tokens.empty()) twin = nullptr;
    if (!next.has_begun) {
      next.has_begun = true;
      next.row = skip_cached(*lane_->cache, span, pattern);
      next.reused_rows += next.row;
      if (twin != nullptr) next.twin_row = skip_cached(*lane_->twin_cache, *twin, twin->blocks);
    }

    // The twin goes first, as far as it can without its queries, which must share a pass with the span's.
    if (twin != nullptr) {
      const int ahead = rows_ahead_of_queries(*twin);
      take_twin(*twin, std::min(ahead, chunk_end(*twin, twin->blocks, next.twin_row, room_)));
      if (next.twin_row < ahead) return false;
    }
    int end = chunk_end(span, pattern, next.row, room_);
    // Only the last pass's logits are there to draw from again, and its hidden rows to draft from.
    const bool needs_one_pass = lane_->may_redraw || twin != nullptr || !lane_->taps.empty();
    if (needs_one_pass && end > first_query_row(span)) end = span.size();
    if (!lane_->media.encode(span.start + next.row, span.start + end)) return false;
    const Piece::Kind kind = span.carry.empty() ? Piece::Kind::plain : Piece::Kind::canvas;
    take({kind, lane_, lane_->cache.get(), &span, std::exchange(next.row, end), end, twin != nullptr});
    if (end < span.size()) return false;
    if (twin != nullptr) take_twin(*twin, twin->size());
    next = {.span = next.span + 1, .reused_rows = next.reused_rows};
    return true;
  }

 private:
  void take_twin(const Span& twin, int end) {
    take({Piece::Kind::twin, lane_, lane_->twin_cache.get(), &twin, std::exchange(lane_->next.twin_row, end), end});
  }

  void take(const Piece& piece) {
    if (piece.end == piece.first) return;
    const Span& span = *piece.span;
    piece.cache->reserve(piece.end_position());
    if (span.keep) piece.cache->keep(span.tokens.subspan(piece.first, piece.end - piece.first), piece.pattern());
    room_ -= piece.end - piece.first;

    const auto earlier = std::ranges::find(pieces_->begin() + first_piece_, pieces_->end(), &span, &Piece::span);
    if (earlier == pieces_->end()) {
      pieces_->push_back(piece);
    } else {
      earlier->end = piece.end;
    }
  }

  Lane* lane_;
  int room_;
  std::vector<Piece>* pieces_;
  ptrdiff_t first_piece_ = std::ssize(*pieces_);
};

}  // namespace

Pattern Piece::pattern() const {
  return {span->blocks, kind == Kind::twin ? std::span<const Inset>() : lane->media.insets()};
}

std::span<const Query> Piece::queries() const {
  return {std::ranges::lower_bound(span->queries, first, {}, &Query::row),
          std::ranges::lower_bound(span->queries, end, {}, &Query::row)};
}

int take_pieces(Lane& lane, int room, std::vector<Piece>& pieces) {
  lane.before_pass = lane.next;
  Cutter cutter(lane, room, pieces);
  while (!lane.is_step_done() && cutter.room() > 0 && cutter.cut_next_span() && !lane.is_step_done()) {
    // A span that overwrites what an earlier one stores must wait for the next pass.
    const Span& previous = lane.spans[lane.next.span - 1];
    if (!previous.keep || lane.spans[lane.next.span].start != previous.end()) break;
  }
  return room - cutter.room();
}

void put_back(std::span<const Piece> pieces) {
  for (const Piece& piece : pieces) {
    piece.cache->truncate(std::min(piece.cache->length(), piece.first_position()));
    piece.lane->next = piece.lane->before_pass;
  }
}

}  // namespace impasto

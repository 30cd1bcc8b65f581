#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "cache/sequence_cache.hpp"
#include "decode/guidance.hpp"
#include "engine/lane_media.hpp"

namespace impasto {

/// The positions [start, end), which stand in a batch from `first_row` on.
struct PassRows {
  int first_row = 0;
  int start = 0;
  int end = 0;
};

/// One request's place in the scheduler. Its owner plans a step into `spans`, and takes the answers once it is done.
struct Lane {
  /// How far the step has come.
  struct Cursor {
    size_t span = 0;
    bool has_begun = false;
    int row = 0;       ///< Of that span.
    int twin_row = 0;  ///< Of its twin, with guidance.
    int reused_rows = 0;
  };

  std::unique_ptr<SequenceCache> cache;
  int chunk_rows = 0;  ///< The most rows that it adds to a pass, where its spans can be cut.
  bool may_redraw = false;
  int top_count = 0;  ///< The least for every query.
  LaneMedia media;
  std::span<const int> taps;  ///< The depths whose hidden rows a drafter reads.
  std::optional<Guidance> guidance;
  std::unique_ptr<SequenceCache> twin_cache;

  std::vector<Span> spans;
  Cursor next;
  std::vector<RowSummary> summaries;
  std::vector<int> draws;  ///< Where each summary stood in its pass.
  std::vector<float> logits;
  std::optional<PassRows> tapped;  ///< Its rows in the last pass, if it has taps. Their reader resets it.
  std::exception_ptr failure;
  bool has_overflowed = false;  ///< The pages that it wrote may hold NaNs.

  Buffer state;
  bool has_run_canvas = false;
  Cursor before_pass;
  bool is_suspect = false;  ///< It was in a pass that failed, and runs the next one alone.

  void clear_step() {
    spans.clear();
    summaries.clear();
    draws.clear();
    logits.clear();
    next = {};
  }
  bool is_step_done() const { return next.span == spans.size(); }
};

}  // namespace impasto

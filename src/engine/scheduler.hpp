#pragma once

#include <deque>
#include <exception>
#include <memory>
#include <vector>

#include "cache/sequence_cache.hpp"
#include "decode/decoder.hpp"
#include "models/network.hpp"

namespace impasto {

/// One request's place in the scheduler. Its owner plans a step into `spans`, and takes the answers once it is done.
struct Lane {
  std::unique_ptr<SequenceCache> cache;
  int chunk_rows = 0;  ///< The most rows that it adds to a pass, where its spans can be cut.
  bool may_redraw = false;

  std::vector<Span> spans;
  size_t next_span = 0;
  int next_row = 0;  ///< Of that span.
  int reused_rows = 0;
  std::vector<RowSummary> summaries;
  std::vector<int> draws;  ///< Where each summary stood in its pass.
  std::vector<float> logits;
  std::exception_ptr failure;

  Buffer state;
  bool has_run_canvas = false;

  void clear_step();
  bool is_step_done() const { return next_span == spans.size(); }
};

/// Packs the spans of all lanes into one flat batch, and runs it. Chunked prefill, cache reuse and batching are here,
/// once, for every decoder.
class Scheduler {
 public:
  Scheduler(Backend& backend, const Network& network);

  std::unique_ptr<SequenceCache> make_cache() { return std::make_unique<SequenceCache>(pools_); }

  /// Runs one pass over as much of the lanes' steps as fits, the earlier lanes first. A lane that cannot be served gets
  /// a failure and loses its cache; the others go on. With `op_seconds`, each operation is timed.
  void run_pass(std::span<Lane* const> lanes, std::vector<double>* op_seconds = nullptr);

  /// See Redrawer. The lane's step must have ended with the last pass.
  RowSummary redraw(const Lane& lane, int query, std::span<const uint32_t> allowed);
  RowSummary replace(const Lane& lane, int query, std::span<const float> logits);

  /// Takes back what a lane holds besides its cache.
  void retire(Lane& lane);

  /// The last one that ran.
  const Pass& pass() const { return pass_; }
  size_t cache_bytes_in_use() const;

 private:
  /// Rows [first, end) of a span.
  struct Piece {
    Lane* lane;
    const Span* span;
    int first;
    int end;
    int first_draw = 0;
    int draws = 0;
  };

  /// The rows of a canvas name the same few lists, each of which goes to the device once.
  struct SharedAdjustments {
    std::span<const Adjustment> list;
    int first;
  };

  void take_pieces(Lane& lane, int& room);
  void begin_span(Lane& lane, const Span& span);
  void build_batch();
  void add_rows(Piece& piece);
  void add_draw(const Sampling& sampling, int position);
  void deliver(const Piece& piece);

  Backend* backend_;
  const Network* network_;
  std::deque<PagePool> pools_;
  std::vector<Buffer> spare_states_;
  std::vector<Piece> pieces_;
  Batch batch_;
  Pass pass_;
  std::vector<RowSummary> summaries_;
  std::vector<SharedAdjustments> shared_adjustments_;
  Program redraw_program_;
  Buffer redraw_memory_;
};

}  // namespace impasto

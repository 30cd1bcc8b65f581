#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "engine/batch_builder.hpp"
#include "engine/redrawer.hpp"

namespace impasto {

/// Packs the spans of all lanes into one flat batch, and runs it. Chunked prefill, cache reuse, guidance and batching
/// are here, once, for every decoder. It owns all the device's memory but the weights.
class Scheduler {
 public:
  Scheduler(Backend& backend, const Network& network);

  /// Adds the pools that it lacks.
  void provide_for(std::span<const Track> tracks);
  std::unique_ptr<SequenceCache> make_cache(std::span<const Track> tracks);
  /// Of floats, and with no limit on its size.
  std::unique_ptr<SequenceCache> make_cache();

  /// Runs one pass over as much of the lanes' steps as fits, the earlier lanes first, and returns its number of rows.
  /// A lane that cannot be served gets a failure and loses its cache; the others go on. After a pass that failed, each
  /// of its lanes tries alone. With `op_seconds`, each operation is timed.
  int run_pass(std::span<Lane* const> lanes, std::vector<double>* op_seconds = nullptr);

  /// For a lane whose step ended with the last pass, until the next call.
  Redrawer& redrawer(const Lane& lane);

  /// Takes back what a lane holds besides its caches.
  void retire(Lane& lane);

  /// The last one that ran.
  const Pass& pass() const { return pass_; }
  std::deque<PagePool>& pools() { return pools_; }
  const std::deque<PagePool>& pools() const { return pools_; }
  size_t cache_bytes_in_use() const;
  /// Zeroes the free pages, as it takes after a lane has overflowed and given back its own.
  void scrub();

 private:
  /// Returns the number of rows.
  int choose_pieces(std::span<Lane* const> lanes);
  void lend_state(Lane& lane);
  void run_pieces(std::vector<double>* op_seconds);
  void deliver(const Piece& piece);
  void fail_overflowed(Lane& lane);

  Backend* backend_;
  const Network* network_;
  std::deque<PagePool> pools_;
  std::vector<Buffer> spare_states_;
  std::vector<Piece> pieces_;
  Pass pass_;
  BatchBuilder builder_;
  PassRedrawer redrawer_;
  std::vector<RowSummary> summaries_;
};

}  // namespace impasto

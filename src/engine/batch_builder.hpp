#pragma once

#include <span>
#include <vector>

#include "engine/pieces.hpp"
#include "models/network.hpp"

namespace impasto {

/// Turns the pieces of a pass into a flat batch, and into the layouts and draws of its program.
class BatchBuilder {
 public:
  /// All three must outlive it.
  BatchBuilder(const Backend& backend, const NetworkShape& shape, Program& program);

  /// Also tells each piece where its draws are. The batch is valid until the next call.
  const Batch& build(std::span<Piece> pieces);

 private:
  /// The rows of a canvas name the same few lists, each of which goes to the device once.
  struct SharedAdjustments {
    std::span<const Adjustment> list;
    int first;
    int count;
  };

  void clear();
  TokenRange find_head_rows(std::span<const Piece> pieces) const;
  void add_rows(Piece& piece);
  void add_taps(std::span<const int> taps);
  void add_draw(const Piece& piece, const Query& query);
  SharedAdjustments share(std::span<const Adjustment> adjustments);
  void pad_rows();
  void pad_summary_rows();

  const Backend* backend_;
  const NetworkShape* shape_;
  Program* program_;
  Batch batch_;
  std::vector<int> twin_rows_;
  int guided_draws_ = 0;
  std::vector<SharedAdjustments> shared_adjustments_;
};

/// The summary with ids of the vocabulary, in place of the columns of the batch's logits.
RowSummary in_vocabulary(RowSummary summary, const Batch& batch);

}  // namespace impasto

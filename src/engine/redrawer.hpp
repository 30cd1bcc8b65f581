#pragma once

#include <span>

#include "decode/decoder.hpp"
#include "models/pass.hpp"

namespace impasto {

/// Samples rows of the last pass again, from the logits that it kept.
class PassRedrawer : public Redrawer {
 public:
  /// Both must outlive it.
  PassRedrawer(Backend& backend, const Pass& pass, int vocabulary)
      : backend_(&backend), pass_(&pass), vocabulary_(vocabulary) {}

  /// Says which draw of the pass each query was.
  void aim(std::span<const int> draws) { draws_ = draws; }

  RowSummary redraw(int query, std::span<const uint32_t> allowed) override;
  RowSummary replace(int query, std::span<const float> logits) override;

 private:
  Backend* backend_;
  const Pass* pass_;
  int vocabulary_;
  std::span<const int> draws_;
  Program program_;
  Buffer memory_;
};

}  // namespace impasto

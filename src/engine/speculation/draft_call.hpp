#pragma once

#include "decode/speculation.hpp"
#include "engine/lane.hpp"

namespace impasto {

class DraftMemory;

/// What one reply asks of its drafter between two passes of the model.
struct DraftCall {
  DraftExchange* exchange = nullptr;  ///< Gets the drafts.
  DraftMemory* memory = nullptr;
  const SequenceCache* model_cache = nullptr;
  /// Those of the model's last pass that the drafter should take in. For drafts, they must end before the last token.
  PassRows rows;
  int drafts = 0;
  int most_unread = 0;  ///< For a whole model, which reads tokens and not rows: how many, besides the last.
  int tokens_read = 0;  ///< How many it did.
};

}  // namespace impasto

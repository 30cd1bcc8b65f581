#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "cache/blocks.hpp"
#include "decode/rolling_canvas.hpp"
#include "decode/task.hpp"

namespace impasto {

/// All that sets one kind of model apart under the rolling decoder.
struct RollingVariant {
  /// Refuses a model that cannot roll, and options that this one has no use for. The task must outlive the result.
  static RollingVariant of(const Task& task);

  int canvas_length = 0;
  float temperature = 1;  ///< The checkpoint's.
  bool draws = true;      ///< Whether the checkpoint's own loop draws, or takes the argmax.
  /// How finished text is encoded. The canvas moves by whole blocks of it, while tokens are emitted one by one.
  Blocks context;
  /// What an open position holds. Without it that is noise, and the model carries state from pass to pass.
  std::optional<Token> mask;
  std::optional<Token> turn_end;
  bool reads_features = false;
  /// Turns the summaries of a step, counted from 1, into the next pass's tokens.
  std::function<void(RollingCanvas& canvas, uint32_t step)> revise;
};

}  // namespace impasto

#pragma once

#include <array>
#include <span>
#include <vector>

#include "backend/sampling.hpp"
#include "core/tensor.hpp"

namespace impasto {

/// What one row of a canvas inherits from the canvas's last pass. That state (self-conditioning, latents) stays on the
/// device; a decoder shifts it, clears it or sets it to a token by what it names here. The default is nothing.
struct Carry {
  int row = -1;      ///< The row whose state it takes over.
  Token token = -1;  ///< Or a token of which it is certain.

  bool operator==(const Carry&) const = default;
};

/// The rows of one canvas in a batch.
struct Canvas {
  int first_row = 0;
  int rows = 0;
  int first_summary = 0;
  std::span<const Carry> carry;     ///< One per row.
  std::span<const float> features;  ///< Numbers that the family reads beside the tokens.
  bool is_first = false;            ///< The request's first canvas pass: `state` holds nothing of its own yet.
  float* state = nullptr;           ///< NetworkShape::state_floats on the device, which last as long as the request.
};

/// Rows that stand for a picture, a video or a sound.
struct MediaRows {
  int first_row = 0;
  /// On the host, f32. Each row is its embedding, and then what to add after each of the first few layers, if anything.
  Tensor features;
};

/// Where a row is in time, height and width, for models that rotate by all three.
using Coordinates = std::array<int, 3>;

/// The rows of all requests in one pass. Canvases come first and padding last.
struct Batch {
  std::vector<Token> tokens;
  std::vector<int> positions;
  std::vector<int> summary_rows;  ///< The rows that need logits, in the order of the draws.
  std::vector<Canvas> canvases;
  bool keep_logits = false;
  int unconditional_rows = 0;  ///< The last summary rows, which have no draw but are the partners of others.
  TokenRange head_rows;        ///< The tokens that need logits, as Backend::view_rows takes them.
  std::vector<MediaRows> media;
  std::vector<Coordinates> coordinates;  ///< For each row, or empty where `positions` serves for all three.
  std::vector<int> taps;                 ///< Rising depths at which to keep the hidden rows; see Pass::reach.

  int rows() const { return static_cast<int>(tokens.size()); }
  int canvas_rows() const { return canvases.empty() ? 0 : canvases.back().first_row + canvases.back().rows; }
};

}  // namespace impasto

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/sampling.hpp"
#include "cache/blocks.hpp"
#include "models/batch.hpp"

namespace impasto {

/// How to draw from a row; backend/sampling.hpp defines the fields.
struct Sampling {
  float temperature = 1;
  float draw_temperature = 0;
  Filters filters;
  uint64_t seed = 0;
  uint32_t step = 0;  ///< With the seed and the row's position, this keys the draw.
  std::span<const Adjustment> adjustments;
  int top_count = 0;
  /// Bans the other tokens. A pass computes only the rows of the head that one of its queries can draw.
  TokenRange drawable;
};

/// Asks for the summary of one row of a span.
struct Query {
  int row = 0;
  Sampling sampling;
};

/// A run of tokens to put through the model. What it points to must stay as it is until the step is absorbed.
struct Span {
  /// The position of the first token. The cache must reach it, and forgets whatever it holds from there on; except
  /// that the engine skips what a kept span merely repeats, which is how a conversation's cache is reused.
  int start = 0;
  std::span<const Token> tokens;
  Blocks blocks;
  bool keep = true;                ///< Whether later spans may see it. Only such a span is ever cut into chunks.
  std::span<const Query> queries;  ///< By rising row.
  bool wants_logits = false;

  /// Not empty for a canvas, whose rows take the model's denoising weights and its state. See Canvas.
  std::span<const Carry> carry;
  std::span<const float> features;

  int size() const { return static_cast<int>(tokens.size()); }
  int end() const { return start + size(); }
};

/// Goes back to a row of the step that has just run. The logits are still on the device, so it takes no pass.
class Redrawer {
 public:
  Redrawer() = default;
  Redrawer(const Redrawer&) = delete;
  Redrawer& operator=(const Redrawer&) = delete;
  virtual ~Redrawer() = default;

  /// The answer to a query again, with the same random numbers, from only the tokens whose bits are set.
  /// Its entropy is NaN if none of those is possible.
  virtual RowSummary redraw(int query, std::span<const uint32_t> allowed) = 0;
  /// The same from other logits, which later redraws then see. The query's span must want logits.
  virtual RowSummary replace(int query, std::span<const float> logits) = 0;
};

/// The answers to a step's queries, span after span.
struct Answers {
  std::span<const RowSummary> summaries;
  std::span<const float> logits;  ///< Capped, guided and adjusted; one row per query of the spans that want them.
  Redrawer* redrawer = nullptr;   ///< If the decoder redraws, for the queries of the step's last span.
};

/// A way of writing, as a state machine that never touches a tensor or a device. The engine calls plan and absorb in
/// turn until the decoder has finished its Reply. The first step counts as reading the prompt, and may have no spans.
///
/// A decoder knows nothing of guidance or forks. The engine mirrors its spans onto the unconditional prompt, so its
/// queries must then be about the prompt's last row or later ones; and a fork skips what a sibling has cached.
class Decoder {
 public:
  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  /// Appends the spans of the next step. They run as if in order, and in one pass over the weights where they can.
  virtual void plan(std::vector<Span>& spans) = 0;
  virtual void absorb(const Answers& answers) = 0;

  /// How far a span may reach past the reply's last position, for which the cache keeps room.
  virtual int lookahead() const { return 0; }
  /// Whether it uses Answers::redrawer even without Task::constraint.
  virtual bool redraws() const { return false; }
};

}  // namespace impasto

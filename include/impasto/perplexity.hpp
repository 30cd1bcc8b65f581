#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "impasto/load.hpp"
#include "impasto/options.hpp"

namespace impasto {

struct PerplexityOptions {
  LoadOptions load;
  /// The model to compare with, in float32. Empty: the same one, unless it was published in a quantized format.
  std::string reference;
  bool compare = true;
  int window = 512;    ///< The text is cut into pieces of this many tokens, and each is read afresh.
  int max_tokens = 0;  ///< Of the text. 0 is all.
  /// How the model keeps its keys and values: max_kv_size, kv_bits, kv_quant_scheme, kv_group_size and
  /// quantized_kv_start. No other field is read, and the reference keeps all in float32.
  GenerationOptions cache;
};

struct PerplexityResult {
  /// Means over the positions.
  struct Comparison {
    double reference_perplexity = 0;
    double change = 0;         ///< Of the perplexity, as a share of the reference's.
    double change_error = 0;   ///< Its standard error, as if positions were independent.
    double kl_divergence = 0;  ///< KL(reference || model), in nats.
    double same_argmax = 0;
  };

  ModelInfo model;
  int tokens = 0;  ///< Those that were predicted.
  double perplexity = 0;
  std::optional<Comparison> comparison;

  std::string to_json() const;
};

/// Measures how well an autoregressive model predicts a text, and how far its predictions are from a reference's.
PerplexityResult measure_perplexity(const PerplexityOptions& options, std::string_view text);

}  // namespace impasto

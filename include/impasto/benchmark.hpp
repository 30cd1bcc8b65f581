#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "impasto/model.hpp"

namespace impasto {

struct BenchmarkOptions {
  /// The source may also be a config.json, or a folder with nothing else: the weights are then random.
  LoadOptions load;
  bool random_weights = false;  ///< Also for a checkpoint that has its own, which are then not fetched.
  GenerationOptions generation;
  int prompt_tokens = 512;
  int steps = 128;  ///< Timed after each prompt, unless the decoder finishes first.
  int repeats = 5;
  int batch = 1;
  int commit_tokens = 0;  ///< Makes every step of the rolling decoder commit this many.
};

struct PhaseTime {
  std::string name;
  double seconds = 0;
  uint64_t bytes = 0;  ///< Of weights, keys and values that it must read.
};

/// Medians over the repeats. A step is one pass of the whole batch, with its sampling and the decoders' work.
struct BenchmarkResult {
  ModelInfo model;
  DecoderKind decoder = DecoderKind::autoregressive;
  bool random_weights = false;
  double prefill_tps = 0;
  double decode_tps = 0;
  double step_seconds = 0;
  int step_rows = 0;
  double experts_touched = 0;  ///< Per layer and step.
  uint64_t step_bytes = 0;
  double read_bandwidth = 0;   ///< Measured, in bytes per second.
  double bandwidth_share = 0;  ///< Of that, which a step reaches.
  uint64_t kv_bytes = 0;
  uint64_t peak_memory = 0;
  std::vector<PhaseTime> phases;  ///< Of one step, with each operation timed on its own.

  std::string to_json() const;
};

/// Times random prompts through the product's own engine and decoder, with stop tokens ignored.
BenchmarkResult benchmark(const BenchmarkOptions& options);

}  // namespace impasto

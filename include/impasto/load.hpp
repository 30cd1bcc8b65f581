#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "impasto/options.hpp"
#include "impasto/processor.hpp"

namespace impasto {

enum class Device : uint8_t { automatic, cpu, cuda };

/// The type of the key-value cache and, on a GPU, of weights and activations. The CPU computes in float32, but for
/// the products of quantized weights, which take 8-bit inputs unless this is float32.
enum class Precision : uint8_t { automatic, float32, float16, bfloat16 };

/// What a checkpoint's floating-point matrices are turned into as they load.
enum class Quantization : uint8_t { none, fp8, bits8, bits4 };

/// Where the keys and values of earlier requests are kept, for those that start alike.
struct PrefixCacheOptions {
  bool enabled = true;
  uint64_t memory_bytes = 0;  ///< On the model's device. 0 takes the default that docs/caching.md gives.
  std::string directory;      ///< For a tier that outlasts the process. Empty for none.
  uint64_t disk_bytes = 10'000'000'000;
};

struct LoadOptions {
  Source source;
  Device device = Device::automatic;  ///< The GPU if there is one that the model fits; a notice says why not.
  Precision dtype = Precision::automatic;
  int threads = 0;  ///< 0 is one per core.
  bool mlock = false;
  Quantization quantize = Quantization::none;
  /// Products round their inputs to the weights' format: fp8, mxfp8 or nvfp4. Absent: for fp8 alone, unless the
  /// checkpoint was made for its weights only.
  std::optional<bool> quantize_activations;
  /// The most bytes that weights, keys and values may take on the device. 0 is all that is free.
  uint64_t memory_budget = 0;
  /// Bytes of a GPU's free memory to leave to another program. It lowers the budget there, and not on the CPU.
  uint64_t gpu_reserve = 0;
  /// For timing: only the config and the tokenizer are read, and weights of the same shapes are made on the device.
  bool random_weights = false;
  /// With random weights, a router can reach only this many of its experts. 0 is all.
  int experts_touched = 0;

  std::string adapter_path;  ///< A folder or a Hub id with a LoRA or DoRA adapter, in MLX's or PEFT's format.
  std::string draft_model;   ///< A folder or a Hub id: the drafter of the requests that bring none.
  std::string draft_kind;    ///< As GenerationOptions::draft_kind, for a drafter whose config does not tell.
  PrefixCacheOptions prefix_cache;
};

struct ModelInfo {
  std::string model_type;
  std::vector<DecoderKind> decoders;  ///< Those that it can be run with; its own is first.
  int vocabulary = 0;
  int context = 0;
  std::string device;  ///< For people.
  std::string dtype;   ///< Of the matrices that are not packed.
  uint64_t weight_bytes = 0;
  std::string weight_format;     ///< Of most packed weights: "4-bit", "fp8", "mxfp4". If there are none, the dtype.
  std::vector<MediaKind> media;  ///< What it takes besides text.
};

}  // namespace impasto

#include "cli/load_flags.hpp"

namespace impasto::cli {

void add_source_flags(const Flags& flags, Source& source) {
  flags.value("--model", source.model, "A folder, or a Hub id: org/repo[/subfolder]").shows_default();
  flags.value("--revision", source.revision, "A branch, tag or commit on the Hub").shows_default();
  flags.toggle("--force-download", source.force_download, "Fetches the files again");
  flags.words("--trust-remote-code", Words::none,
              "Accepted for other engines' commands; a repository's code is never run");
}

void add_load_flags(const Flags& flags, LoadOptions& load) {
  add_source_flags(flags, load.source);
  flags.choice("--device", load.device, {{"auto", Device::automatic}, {"cpu", Device::cpu}, {"cuda", Device::cuda}},
               "Where to run; auto takes a GPU that the model fits");
  flags.choice("--dtype", load.dtype,
               {{"auto", Precision::automatic},
                {"float32", Precision::float32},
                {"float16", Precision::float16},
                {"bfloat16", Precision::bfloat16}},
               "The type of the cache and, on a GPU, of weights and activations");
  flags.choice("--quantize", load.quantize,
               {{"none", Quantization::none},
                {"fp8", Quantization::fp8},
                {"8", Quantization::bits8},
                {"4", Quantization::bits4}},
               "Quantizes the weights as they load");
  flags.toggle("--quantize-activations,!--no-quantize-activations", load.quantize_activations,
               "Rounds the inputs of products to fp8, mxfp8 or nvfp4 weights; the default with fp8");
  flags.bytes("--memory-budget", load.memory_budget, "The most that weights and cache may take on the device: 6GB");
  flags.value("--threads", load.threads, "CPU threads; 0 is one per core");
  flags.toggle("--mlock", load.mlock, "Keeps the weights from being paged out");
  flags.value("--adapter-path", load.adapter_path,
              "A LoRA or DoRA adapter in MLX's or PEFT's format: a folder or a Hub id");
}

void add_reuse_flags(const Flags& flags, LoadOptions& load) {
  flags.value("--draft-model", load.draft_model, "Drafts tokens for the model to check: a folder or a Hub id");
  flags.bytes("--cache-memory", load.prefix_cache.memory_bytes,
              "The most that cached prefixes may take on the device (default: a quarter of the room)");
  flags.value("--cache-dir", load.prefix_cache.directory, "Keeps prefixes in this folder too, for later runs");
  flags.bytes("--cache-dir-size", load.prefix_cache.disk_bytes,
              "The most that this folder may hold; 0 is no limit (default: 10GB)");
}

}  // namespace impasto::cli

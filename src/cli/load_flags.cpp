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
  flags.value("--threads", load.threads, "CPU threads; 0 is one per core");
  flags.toggle("--mlock", load.mlock, "Keeps the weights from being paged out");
}

}  // namespace impasto::cli

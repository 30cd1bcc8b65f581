#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/flags.hpp"
#include "impasto/image.hpp"

// What `generate`, `serve` and `bench` do with --output-modality image.

namespace impasto::cli {

enum class ImageUse : uint8_t { making, serving, timing };

/// --output-modality and the flags that only images have. The command has --image, --steps and --seed of its own.
void add_image_flags(const Flags& flags, ImageUse use);

/// Refuses the flags of the other modality.
bool wants_image(const Flags& flags);

/// Takes the default image model, unless --model was given.
void choose_image_model(const Flags& flags, Source& source);
/// For a server's requests, with a prompt that stands for theirs. Refuses the flags for text.
image::Request read_image_defaults(const Flags& flags);

struct ImageCommand {
  LoadOptions load;
  std::vector<std::string> prompts;
  bool json = false;
  bool verbose = true;
};

int make_image(const Flags& flags, ImageCommand command);
int time_image(const Flags& flags, LoadOptions load, int repeats, bool json);

}  // namespace impasto::cli

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/flags.hpp"
#include "impasto/load.hpp"

// What `generate` and `bench` do with --output-modality image.

namespace impasto::cli {

enum class ImageUse : uint8_t { making, timing };

/// --output-modality and the flags that only images have. The command has --image, --steps and --seed of its own.
void add_image_flags(const Flags& flags, ImageUse use);

/// Refuses the flags of the other modality.
bool wants_image(const Flags& flags);

struct ImageCommand {
  LoadOptions load;
  std::vector<std::string> prompts;
  bool json = false;
  bool verbose = true;
};

int make_image(const Flags& flags, ImageCommand command);
int time_image(const Flags& flags, LoadOptions load, int repeats, bool json);

}  // namespace impasto::cli

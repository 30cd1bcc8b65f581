#pragma once

#include <vector>

#include "media/file_format.hpp"

namespace impasto {

/// Passes over the packets, and refuses a sound that is empty, past the limits or shorter than its header says.
void inspect_audio(const EncodedFile& file);

/// The mean of the channels.
std::vector<float> decode_audio(const EncodedFile& file, int rate);

}  // namespace impasto

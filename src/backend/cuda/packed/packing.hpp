#pragma once

#include "backend/cuda/packed/layout.hpp"
#include "backend/cuda/stream.hpp"

// Fill packed segments whose memory has been cleared.

namespace impasto::cuda {

/// From rows as a checkpoint stores them, but aligned and on the device, to the segment's rows from `first` on.
void pack_rows(Stream& stream, const WeightRows& stored, const Segment& segment, int first);

/// With uniform values of mean 0.
void pack_random(Stream& stream, const Segment& segment, float deviation, uint64_t seed);

}  // namespace impasto::cuda

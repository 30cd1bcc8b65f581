#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "media/codecs/orientation.hpp"
#include "media/file_format.hpp"

namespace impasto {

/// What a pass over a video's packets finds. Headers often lack the count of frames, or count some that are not shown.
struct VideoIndex {
  struct Frame {
    int64_t time;  ///< In the stream's unit.
    int start;     ///< The packet of the key frame from which it can be decoded.
  };

  ImageSize size;  ///< As stored.
  Orientation orientation;
  double fps = 0;
  std::vector<Frame> frames;  ///< As they are shown.
};

VideoIndex index_video(const EncodedFile& file);

/// Passes over every group of frames that holds none of those asked for.
void decode_frames(const EncodedFile& file, const VideoIndex& index, std::span<const int> indices,
                   const FrameCallback& take);

}  // namespace impasto

#include "models/towers/frames.hpp"

namespace impasto {

std::vector<Image> read_picture(const MediaSource& picture, const GenerationOptions& options, ImageSize size,
                                Filter filter) {
  std::vector<Image> frames;
  frames.push_back(resize(fit(picture.image(), options.resize_shape), size, filter, Resampler::torchvision));
  return frames;
}

std::vector<Image> read_frames(const MediaSource& video, std::span<const int> indices, ImageSize size, Filter filter) {
  std::vector<Image> frames;
  frames.reserve(indices.size());
  video.read_frames(indices,
                    [&](const Image& frame) { frames.push_back(resize(frame, size, filter, Resampler::torchvision)); });
  return frames;
}

}  // namespace impasto

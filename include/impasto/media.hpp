#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "impasto/types.hpp"

namespace impasto {

/// 8-bit RGB pixels, row by row from the top.
struct Image {
  int width = 0;
  int height = 0;
  std::vector<uint8_t> rgb;
};

/// Numbers in row-major order.
struct Array {
  std::vector<int64_t> shape;
  std::vector<float> values;
};

/// Where Media::open may read from, besides a data URI.
struct MediaAccess {
  bool files = true;
  bool urls = true;
  bool private_addresses = true;  ///< Whether a URL may lead to this machine or a private network.
};

class MediaSource;

/// A picture, a video or a sound. A file is decoded only when a model needs it, and is known by its content, not by its
/// name. docs/media.md has the formats and the limits. Copies share one immutable state, and threads may share a copy.
class Media {
 public:
  /// From a path, an http(s) URL or a data URI. What its header shows to be unusable is refused here.
  static Media open(MediaKind kind, std::string_view location, const MediaAccess& access = {});
  /// From the bytes of a file. The name is for messages.
  static Media from_bytes(MediaKind kind, std::string bytes, std::string_view name = "the data");

  static Media from_image(Image image);
  /// Frames of one size, of which a model takes some as it does from a file.
  static Media from_frames(std::vector<Image> frames, double fps);
  /// One channel, from -1 to 1.
  static Media from_samples(std::vector<float> samples, int rate);
  /// What transformers' processor made of one medium, under its names, such as "pixel_values".
  static Media from_arrays(MediaKind kind, std::map<std::string, Array> arrays);

  MediaKind kind() const;
  /// For the pipelines of this library.
  const MediaSource& source() const { return *source_; }

 private:
  explicit Media(std::shared_ptr<const MediaSource> source) : source_(std::move(source)) {}

  std::shared_ptr<const MediaSource> source_;
};

}  // namespace impasto

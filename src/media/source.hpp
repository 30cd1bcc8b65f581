#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/digest.hpp"
#include "impasto/media.hpp"

namespace impasto {

struct ImageSize {
  int width = 0;
  int height = 0;

  int64_t pixels() const { return int64_t{width} * height; }
  bool operator==(const ImageSize&) const = default;
};

struct VideoInfo {
  int frames = 0;
  double fps = 0;  ///< The average, where it varies.

  double seconds() const { return frames / fps; }
};

using FrameCallback = std::function<void(Image)>;

/// "image", "video" or "audio".
std::string_view name_of(MediaKind kind);

/// What stands behind a Media. Any thread may call it. It keeps nothing that it decodes, and damage past a file's
/// header is an error of the call that meets it. A call that does not suit the kind is an error too.
class MediaSource {
 public:
  MediaSource(MediaKind kind, std::string name) : kind_(kind), name_(std::move(name)) {}
  MediaSource(const MediaSource&) = delete;
  MediaSource& operator=(const MediaSource&) = delete;
  virtual ~MediaSource() = default;

  MediaKind kind() const { return kind_; }
  /// Ready for a message: a quoted path or address, or words such as "the data URI".
  const std::string& name() const { return name_; }
  /// SHA-256 over the kind and the content, taken at the first call.
  const Digest& digest() const;

  /// Those of Media::from_arrays, else null. A source that has them has none of what follows.
  virtual const std::map<std::string, Array>* arrays() const { return nullptr; }

  /// Of a picture or of every frame, once upright. Decodes nothing.
  virtual ImageSize size() const;
  virtual Image image() const;

  /// Decodes nothing.
  virtual VideoInfo video() const;
  /// Calls `take` once for each index. The indices count frames as they are shown; they may repeat but not fall.
  virtual void read_frames(std::span<const int> indices, const FrameCallback& take) const;

  /// The mean of the channels, at `rate` samples a second.
  virtual std::vector<float> samples(int rate) const;

 protected:
  void check_indices(std::span<const int> indices) const;

 private:
  virtual void hash(Hasher& hasher) const = 0;
  [[noreturn]] void fail_to_give(std::string_view what) const;

  MediaKind kind_;
  std::string name_;
  mutable std::once_flag hashed_;
  mutable Digest digest_{};
};

struct FrameChoice {
  std::vector<int> indices;  ///< Rising; an even number of them.
  double fps = 0;            ///< The rate that they amount to.
};

/// mlx-vlm's choice: `fps` frames of each second, but from 4 to 768 in all, spread from the first to the last.
FrameChoice choose_frames(const MediaSource& video, double fps);

}  // namespace impasto

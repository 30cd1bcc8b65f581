#include "impasto/media.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "media/codecs.hpp"
#include "media/limits.hpp"
#include "media/location.hpp"

namespace impasto {
namespace {

constexpr ErrorKind kInvalid = ErrorKind::invalid_argument;

void check_finite(std::span<const float> values, std::string_view name) {
  if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return;
  fail(kInvalid, "{} has a NaN or an infinity; give finite numbers", name);
}

void add_image(Hasher& hasher, const Image& image) {
  hasher.value(image.width).value(image.height).values<uint8_t>(image.rgb);
}

class GivenImage final : public MediaSource {
 public:
  explicit GivenImage(Image image) : MediaSource(MediaKind::image, "the picture"), image_(std::move(image)) {
    check_image(image_, kind(), name());
  }

  ImageSize size() const override { return {image_.width, image_.height}; }
  Image image() const override { return image_; }

 private:
  void hash(Hasher& hasher) const override {
    hasher.text("pixels");
    add_image(hasher, image_);
  }

  Image image_;
};

class GivenFrames final : public MediaSource {
 public:
  GivenFrames(std::vector<Image> frames, double fps)
      : MediaSource(MediaKind::video, "the video"), frames_(std::move(frames)), fps_(fps) {
    check_frame_count(std::ssize(frames_), name());
    if (!std::isfinite(fps) || fps <= 0) fail(kInvalid, "the frame rate of a video must be above 0, not {}", fps);
    check_duration(kind(), video().seconds(), name());
    for (const Image& frame : frames_) {
      check_image(frame, kind(), "a frame");
      if (ImageSize{frame.width, frame.height} == size()) continue;
      fail(kInvalid, "the video has frames of {}x{} and of {}x{}; give them one size", size().width, size().height,
           frame.width, frame.height);
    }
  }

  ImageSize size() const override { return {frames_.front().width, frames_.front().height}; }
  VideoInfo video() const override { return {.frames = static_cast<int>(frames_.size()), .fps = fps_}; }
  void read_frames(std::span<const int> indices, const FrameCallback& take) const override {
    check_indices(indices);
    for (const int index : indices) take(frames_[index]);
  }

 private:
  void hash(Hasher& hasher) const override {
    hasher.text("frames").value(fps_);
    for (const Image& frame : frames_) add_image(hasher, frame);
  }

  std::vector<Image> frames_;
  double fps_;
};

class GivenSamples final : public MediaSource {
 public:
  GivenSamples(std::vector<float> samples, int rate)
      : MediaSource(MediaKind::audio, "the sound"), samples_(std::move(samples)), rate_(rate) {
    check_sample_rate(rate, name());
    if (samples_.empty()) fail(kInvalid, "the sound has no samples; give some");
    check_duration(kind(), static_cast<double>(samples_.size()) / rate, name());
    check_finite(samples_, name());
  }

  std::vector<float> samples(int rate) const override {
    return rate == rate_ ? samples_ : convert_rate(samples_, rate_, rate);
  }

 private:
  void hash(Hasher& hasher) const override { hasher.text("samples").value(rate_).values<float>(samples_); }

  std::vector<float> samples_;
  int rate_;
};

class GivenArrays final : public MediaSource {
 public:
  GivenArrays(MediaKind kind, std::map<std::string, Array> arrays)
      : MediaSource(kind, fmt::format("the preprocessed {}", name_of(kind))), arrays_(std::move(arrays)) {
    if (arrays_.empty()) fail(kInvalid, "{} has no arrays; give those of transformers' processor", name());
    for (const auto& [key, array] : arrays_) check(array, quote(key));
  }

  const std::map<std::string, Array>* arrays() const override { return &arrays_; }

 private:
  static void check(const Array& array, std::string_view name) {
    double count = 1;  // Cannot overflow.
    for (const int64_t extent : array.shape) count *= static_cast<double>(std::max<int64_t>(extent, 0));
    if (array.values.empty() || count != static_cast<double>(array.values.size())) {
      fail(kInvalid, "{} has {} values; it must have as many as its shape says, and some", name, array.values.size());
    }
    check_finite(array.values, name);
  }

  void hash(Hasher& hasher) const override {
    hasher.text("arrays");
    for (const auto& [key, array] : arrays_) hasher.text(key).values<int64_t>(array.shape).values<float>(array.values);
  }

  std::map<std::string, Array> arrays_;
};

}  // namespace

Media Media::open(MediaKind kind, std::string_view location, const MediaAccess& access) {
  NamedBytes file = read_location(kind, location, access);
  return from_bytes(kind, std::move(file.bytes), file.name);
}

Media Media::from_bytes(MediaKind kind, std::string bytes, std::string_view name) {
  return Media(open_encoded(kind, std::move(bytes), for_messages(name)));
}

Media Media::from_image(Image image) { return Media(std::make_shared<GivenImage>(std::move(image))); }

Media Media::from_frames(std::vector<Image> frames, double fps) {
  return Media(std::make_shared<GivenFrames>(std::move(frames), fps));
}

Media Media::from_samples(std::vector<float> samples, int rate) {
  return Media(std::make_shared<GivenSamples>(std::move(samples), rate));
}

Media Media::from_arrays(MediaKind kind, std::map<std::string, Array> arrays) {
  return Media(std::make_shared<GivenArrays>(kind, std::move(arrays)));
}

MediaKind Media::kind() const { return source_->kind(); }

}  // namespace impasto

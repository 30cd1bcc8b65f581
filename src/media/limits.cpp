#include "media/limits.hpp"

#include "core/error.hpp"

namespace impasto {
namespace {

constexpr ErrorKind kInvalid = ErrorKind::invalid_argument;

uint64_t most_bytes(MediaKind kind) {
  if (kind == MediaKind::image) return 200'000'000;
  return kind == MediaKind::audio ? 500'000'000 : 1'000'000'000;
}

}  // namespace

void check_media_count(size_t count) {
  if (count <= kMostMedia) return;
  fail(kInvalid, "a request takes at most {} pictures, videos and sounds in all; give fewer", kMostMedia);
}

void check_file_size(MediaKind kind, uint64_t bytes, std::string_view name) {
  if (bytes <= most_bytes(kind)) return;
  fail(kInvalid, "{} is larger than the limit of {} for {} files; give a smaller one", name,
       format_bytes(most_bytes(kind)), name_of(kind));
}

void check_dimensions(MediaKind kind, int64_t width, int64_t height, std::string_view name) {
  if (width < 1 || height < 1) fail(kInvalid, "{} has {}x{} pixels; it needs at least one", name, width, height);
  const int64_t most = kind == MediaKind::video ? kMostFramePixels : kMostPixels;
  if (width <= kMostSide && height <= kMostSide && width * height <= most) return;
  fail(kInvalid, "{} has {}x{} pixels, past the limit of {} million in all and {} a side; scale it down", name, width,
       height, most / 1'000'000, kMostSide);
}

void check_frame_count(int64_t frames, std::string_view name) {
  if (frames < 1) fail(kInvalid, "{} has no frames; give a video with some", name);
  if (frames > kMostFrames) fail(kInvalid, "{} has more than the limit of {} frames; cut it", name, kMostFrames);
}

void check_duration(MediaKind kind, double seconds, std::string_view name) {
  const int most = kind == MediaKind::video ? kMostVideoSeconds : kMostAudioSeconds;
  if (seconds <= most) return;
  fail(kInvalid, "{} lasts longer than the limit of {} minutes for {}; cut it", name, most / 60, name_of(kind));
}

void check_sample_rate(int rate, std::string_view name) {
  if (rate >= kLeastSampleRate && rate <= kMostSampleRate) return;
  fail(kInvalid, "{} has {} samples a second; the rate must be from {} to {}", name, rate, kLeastSampleRate,
       kMostSampleRate);
}

void check_image(const Image& image, MediaKind kind, std::string_view name) {
  check_dimensions(kind, image.width, image.height, name);
  const size_t bytes = size_t{3} * image.width * image.height;
  if (image.rgb.size() == bytes) return;
  fail(kInvalid, "{} has {} bytes, but {}x{} RGB pixels take {}", name, image.rgb.size(), image.width, image.height,
       bytes);
}

}  // namespace impasto

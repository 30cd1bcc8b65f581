#include "media/source.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"

namespace impasto {

std::string_view name_of(MediaKind kind) {
  if (kind == MediaKind::image) return "image";
  return kind == MediaKind::video ? "video" : "audio";
}

const Digest& MediaSource::digest() const {
  std::call_once(hashed_, [this] {
    Hasher hasher;
    hasher.value(kind_);
    hash(hasher);
    digest_ = hasher.finish();
  });
  return digest_;
}

ImageSize MediaSource::size() const { fail_to_give("pixels"); }
Image MediaSource::image() const { fail_to_give("single picture"); }
VideoInfo MediaSource::video() const { fail_to_give("frames"); }
void MediaSource::read_frames(std::span<const int>, const FrameCallback&) const { fail_to_give("frames"); }
std::vector<float> MediaSource::samples(int /*rate*/) const { fail_to_give("sound"); }

void MediaSource::fail_to_give(std::string_view what) const {
  fail(ErrorKind::invalid_argument, "{} has no {} to read; give a file of that kind", name_, what);
}

void MediaSource::check_indices(std::span<const int> indices) const {
  const int frames = video().frames;
  if (indices.empty() || (std::ranges::is_sorted(indices) && indices.front() >= 0 && indices.back() < frames)) return;
  fail(ErrorKind::internal, "the frames asked of {} must rise from 0 to at most {}", name_, frames - 1);
}

FrameChoice choose_frames(const MediaSource& video, double fps) {
  constexpr double kFewest = 4;
  constexpr double kMost = 768;
  constexpr double kRounding = 1 + 1e-6;  // The option is a float, in which 0.7 falls short of seven tenths.
  const VideoInfo info = video.video();
  const int count =
      std::min(static_cast<int>(std::clamp(info.seconds() * fps * kRounding, kFewest, kMost)), info.frames) / 2 * 2;
  if (count < 2) fail(ErrorKind::invalid_argument, "{} has only one frame; give it as an image", video.name());

  FrameChoice choice{.indices = std::vector<int>(count), .fps = count * info.fps / info.frames};
  const double step = (info.frames - 1.0) / (count - 1);
  for (int i = 0; i < count; ++i) choice.indices[i] = static_cast<int>(std::nearbyint(i * step));
  return choice;
}

}  // namespace impasto

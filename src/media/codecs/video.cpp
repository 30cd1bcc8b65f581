#include "media/codecs/video.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "media/codecs/ffmpeg.hpp"
#include "media/limits.hpp"

namespace impasto {
namespace {

Orientation orientation_of(const AVStream& stream) {
#if IMPASTO_HAS_CODED_SIDE_DATA
  const std::span side_data(stream.codecpar->coded_side_data, stream.codecpar->nb_coded_side_data);
#else
  const std::span side_data(stream.side_data, stream.nb_side_data);
#endif
  std::array<int32_t, 9> matrix{};
  for (const AVPacketSideData& each : side_data) {
    if (each.type != AV_PKT_DATA_DISPLAYMATRIX || static_cast<size_t>(each.size) < sizeof matrix) continue;
    std::memcpy(matrix.data(), each.data, sizeof matrix);
  }
  return Orientation::from_matrix(matrix);
}

/// A trimmed MP4 keeps the frames that later ones refer to, and VP8 has frames for that purpose only.
bool is_shown(const AVPacket& packet, AVCodecID codec) {
  constexpr uint8_t kVp8Shown = 0x10;
  return (packet.flags & AV_PKT_FLAG_DISCARD) == 0 && (codec != AV_CODEC_ID_VP8 || (packet.data[0] & kVp8Shown) != 0);
}

std::vector<VideoIndex::Frame> list_frames(const EncodedFile& file, av::Demuxer& demuxer) {
  const AVCodecID codec = demuxer.stream().codecpar->codec_id;
  std::vector<VideoIndex::Frame> frames;
  VideoIndex::Frame key{INT64_MIN, 0};
  VideoIndex::Frame earlier_key = key;
  for (int number = 0; const AVPacket* packet = demuxer.next(); ++number) {
    check_frame_count(number + 1, file.name);
    if ((packet->flags & AV_PKT_FLAG_CORRUPT) != 0) file.fail_as_truncated();
    if (packet->pts == AV_NOPTS_VALUE) file.fail_as_damaged("a frame has no time");
    // Every frame of a GIF is painted over the last, whatever its flag says.
    if ((packet->flags & AV_PKT_FLAG_KEY) != 0 && codec != AV_CODEC_ID_GIF) {
      earlier_key = std::exchange(key, {packet->pts, number});
    }
    // A frame that is stored after a key frame but shown before it may refer to the group before.
    if (is_shown(*packet, codec)) frames.push_back({packet->pts, (packet->pts < key.time ? earlier_key : key).start});
  }
  check_frame_count(std::ssize(frames), file.name);
  std::ranges::sort(frames, {}, &VideoIndex::Frame::time);
  return frames;
}

/// The stated rate, which is exact where the times are rounded, unless the times belie it.
double rate_of(const AVStream& stream, const std::vector<VideoIndex::Frame>& frames) {
  const double stated = av_q2d(stream.avg_frame_rate);
  const double seconds =
      (static_cast<double>(frames.back().time) - static_cast<double>(frames.front().time)) * av_q2d(stream.time_base);
  const auto steps = static_cast<double>(frames.size() - 1);
  if (stated > 0 && std::abs(stated * seconds - steps) <= 2) return stated;
  return seconds > 0 ? steps / seconds : 1;
}

class FrameReader {
 public:
  explicit FrameReader(const EncodedFile& file)
      : file_(file),
        demuxer_(file, MediaKind::video),
        decoder_(file, demuxer_.stream().codecpar->codec_id, &demuxer_.stream()) {}

  /// `wanted` must not come before the last one.
  const AVFrame& advance_to(const VideoIndex::Frame& wanted) {
    if (wanted.start > packets_ && !holds(wanted)) {
      for (; packets_ < wanted.start; ++packets_) demuxer_.next();
      decoder_.reset();
    }
    while (!holds(wanted)) {
      frame_ = decoder_.receive();
      if (frame_ == nullptr) feed();
    }
    return *frame_;
  }

 private:
  bool holds(const VideoIndex::Frame& wanted) const { return frame_ != nullptr && frame_->pts >= wanted.time; }

  void feed() {
    const int status = decoder_.send(demuxer_.next());
    ++packets_;
    if (status == AVERROR_EOF) file_.fail_as_damaged("some of its frames do not decode");
    if (status < 0) file_.fail_as_damaged(av::describe(status));
  }

  const EncodedFile& file_;
  av::Demuxer demuxer_;
  av::Decoder decoder_;
  int packets_ = 0;
  const AVFrame* frame_ = nullptr;
};

}  // namespace

VideoIndex index_video(const EncodedFile& file) {
  av::Demuxer demuxer(file, MediaKind::video);
  const AVStream& stream = demuxer.stream();
  VideoIndex index{.size = {stream.codecpar->width, stream.codecpar->height}, .orientation = orientation_of(stream)};
  check_dimensions(MediaKind::video, index.size.width, index.size.height, file.name);
  index.frames = list_frames(file, demuxer);
  index.fps = rate_of(stream, index.frames);
  check_duration(MediaKind::video, static_cast<double>(index.frames.size()) / index.fps, file.name);
  return index;
}

void decode_frames(const EncodedFile& file, const VideoIndex& index, std::span<const int> indices,
                   const FrameCallback& take) {
  FrameReader reader(file);
  av::RgbConverter converter(file, index.size);
  for (const int wanted : indices) {
    take(index.orientation.upright(converter.convert(reader.advance_to(index.frames[wanted]))));
  }
}

}  // namespace impasto

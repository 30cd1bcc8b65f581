#pragma once

#include <memory>
#include <new>
#include <string>
#include <string_view>

#include "media/codecs/ffmpeg_library.hpp"
#include "media/file_format.hpp"
#include "media/source.hpp"

namespace impasto::av {

struct Free {
  void operator()(AVCodecContext* codec) const { library().avcodec_free_context(&codec); }
  void operator()(AVFormatContext* format) const { library().avformat_close_input(&format); }
  void operator()(AVFrame* frame) const { library().av_frame_free(&frame); }
  void operator()(AVPacket* packet) const { library().av_packet_free(&packet); }
  void operator()(SwrContext* resampler) const { library().swr_free(&resampler); }
  void operator()(SwsContext* scaler) const { library().sws_freeContext(scaler); }
  void operator()(AVIOContext* input) const {
    library().av_free(input->buffer);
    library().avio_context_free(&input);
  }
};

template <typename T>
using Owned = std::unique_ptr<T, Free>;

/// Takes what an allocator of FFmpeg's returned.
template <typename T>
Owned<T> own(T* object) {
  if (object == nullptr) throw std::bad_alloc();
  return Owned<T>(object);
}

std::string describe(int status);
Owned<AVPacket> copy_to_packet(std::string_view bytes);

/// The packets of a file's video or sound, as they are stored. FFmpeg gets the demuxer for the format that was
/// identified, and no way to open anything else.
class Demuxer {
 public:
  Demuxer(const EncodedFile& file, MediaKind kind);
  Demuxer(const Demuxer&) = delete;
  Demuxer& operator=(const Demuxer&) = delete;

  const AVStream& stream() const { return *stream_; }
  /// What the header gives, or 0.
  double stated_seconds() const { return stated_seconds_; }
  /// Valid until the next call. Null at the end.
  const AVPacket* next();

 private:
  static int read(void* self, uint8_t* out, int size);
  static int64_t seek(void* self, int64_t offset, int whence);

  void open();
  void choose_stream(MediaKind kind);
  void study_stream();

  const EncodedFile& file_;
  int64_t position_ = 0;
  Owned<AVIOContext> input_;
  Owned<AVFormatContext> format_;
  Owned<AVPacket> packet_;
  AVStream* stream_ = nullptr;
  double stated_seconds_ = 0;
};

/// One of the decoders that docs/media.md lists.
class Decoder {
 public:
  /// A picture has no stream.
  Decoder(const EncodedFile& file, AVCodecID codec, const AVStream* stream = nullptr);

  /// Null says that no more will come. Returns FFmpeg's status, which is negative for a bad packet.
  int send(const AVPacket* packet);
  /// Valid until the next call. Null if it needs another packet, or has finished.
  const AVFrame* receive();
  /// Drops what it holds, to go on from a key frame.
  void reset();

 private:
  const EncodedFile& file_;
  Owned<AVCodecContext> codec_;
  Owned<AVFrame> frame_;
};

/// Makes RGB pictures of one size, by each frame's own colour matrix and range.
class RgbConverter {
 public:
  RgbConverter(const EncodedFile& file, ImageSize size);

  Image convert(const AVFrame& frame);

 private:
  const EncodedFile& file_;
  Owned<SwsContext> scaler_;
  Owned<AVFrame> padded_;  ///< swscale writes whole vectors, past the end of a row.
};

}  // namespace impasto::av

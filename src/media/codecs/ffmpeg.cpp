#include "media/codecs/ffmpeg.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "core/error.hpp"
#include "media/bytes.hpp"
#include "media/limits.hpp"
#include "media/watch.hpp"

namespace impasto::av {
namespace {

constexpr const char* kDecoders =
    "gif,bmp,h264,hevc,mpeg4,vp8,vp9,libdav1d,libaom-av1,aac,alac,flac,mp3,mp3float,opus,vorbis,adpcm_ms,adpcm_ima_wav,"
    "pcm_u8,pcm_s16le,pcm_s16be,pcm_s24le,pcm_s24be,pcm_s32le,pcm_f32le,pcm_f64le,pcm_alaw,pcm_mulaw";

const char* demuxer_of(FileFormat format) {
  switch (format) {
    case FileFormat::gif: return "gif";
    case FileFormat::matroska: return "matroska";
    case FileFormat::wav: return "wav";
    case FileFormat::mp3: return "mp3";
    case FileFormat::aac: return "aac";
    case FileFormat::flac: return "flac";
    case FileFormat::ogg: return "ogg";
    default: return "mov";
  }
}

const AVCodec* find_decoder(const EncodedFile& file, AVCodecID id) {
  const AVCodec* decoder = library().avcodec_find_decoder(id);
  if (decoder != nullptr &&
      fmt::format(",{},", kDecoders).find(fmt::format(",{},", decoder->name)) != std::string::npos) {
    return decoder;
  }
  fail(ErrorKind::unsupported, "{} is encoded with {}, which Impasto does not decode; convert it to H.264 or AAC",
       file.name, quote(library().avcodec_get_name(id)));
}

void require(const EncodedFile& file, int status) {
  if (status < 0) file.fail_as_damaged(describe(status));
}

}  // namespace

std::string describe(int status) {
  std::array<char, AV_ERROR_MAX_STRING_SIZE> text{};
  library().av_strerror(status, text.data(), text.size());
  return text.data();
}

Owned<AVPacket> copy_to_packet(std::string_view bytes) {
  Owned<AVPacket> packet = own(library().av_packet_alloc());
  if (library().av_new_packet(packet.get(), static_cast<int>(bytes.size())) < 0) throw std::bad_alloc();
  std::ranges::copy(bytes, packet->data);
  return packet;
}

Demuxer::Demuxer(const EncodedFile& file, MediaKind kind) : file_(file), packet_(own(library().av_packet_alloc())) {
  open();
  choose_stream(kind);
  find_decoder(file, stream_->codecpar->codec_id);
  if (stream_->duration > 0) stated_seconds_ = static_cast<double>(stream_->duration) * av_q2d(stream_->time_base);
  const AVCodecParameters& stated = *stream_->codecpar;
  if (stated.width > 0 && stated.height > 0) check_dimensions(kind, stated.width, stated.height, file.name);
  study_stream();
}

int Demuxer::read(void* self, uint8_t* out, int size) {
  auto& demuxer = *static_cast<Demuxer*>(self);
  const std::string_view piece = slice(demuxer.file_.bytes, demuxer.position_, size);
  std::ranges::copy(piece, out);
  demuxer.position_ += std::ssize(piece);
  return piece.empty() ? AVERROR_EOF : static_cast<int>(piece.size());
}

int64_t Demuxer::seek(void* self, int64_t offset, int whence) {
  auto& demuxer = *static_cast<Demuxer*>(self);
  if (whence == AVSEEK_SIZE) return std::ssize(demuxer.file_.bytes);
  if (whence != SEEK_SET || offset < 0) return AVERROR(EINVAL);
  demuxer.position_ = offset;
  return offset;
}

void Demuxer::open() {
  constexpr int kBufferBytes = 1 << 16;
  constexpr int kMostStreams = 64;
  // NOLINTNEXTLINE(readability-qualified-auto): FFmpeg 4 takes it as mutable
  auto* demuxer = library().av_find_input_format(demuxer_of(file_.format));
  if (demuxer == nullptr) {
    fail(ErrorKind::unsupported, "the installed FFmpeg cannot open {}; install a complete one", file_.name);
  }
  auto* buffer = static_cast<uint8_t*>(library().av_malloc(kBufferBytes));
  if (buffer == nullptr) throw std::bad_alloc();
  input_ = own(library().avio_alloc_context(buffer, kBufferBytes, 0, this, read, nullptr, seek));

  format_ = own(library().avformat_alloc_context());
  format_->pb = input_.get();
  format_->max_streams = kMostStreams;
  format_->io_open = [](AVFormatContext*, AVIOContext**, const char*, int, AVDictionary**) { return AVERROR(EPERM); };
  require(file_, library().av_opt_set(format_.get(), "codec_whitelist", kDecoders, 0));
  AVFormatContext* format = format_.release();  // A failure frees it.
  require(file_, library().avformat_open_input(&format, "", demuxer, nullptr));
  format_.reset(format);
}

void Demuxer::choose_stream(MediaKind kind) {
  const AVMediaType type = kind == MediaKind::video ? AVMEDIA_TYPE_VIDEO : AVMEDIA_TYPE_AUDIO;
  for (AVStream* stream : std::span(format_->streams, format_->nb_streams)) {
    const bool is_cover = (stream->disposition & AV_DISPOSITION_ATTACHED_PIC) != 0;
    if (stream_ == nullptr && stream->codecpar->codec_type == type && !is_cover) {
      stream_ = stream;
    } else {
      stream->discard = AVDISCARD_ALL;
    }
  }
  if (stream_ != nullptr) return;
  fail(ErrorKind::invalid_argument, "{} has no {} track; give a file with one", file_.name, name_of(kind));
}

/// Some parameters stand only in the first packets, which FFmpeg decodes to find them.
void Demuxer::study_stream() {
  std::vector<AVDictionary*> options(format_->nb_streams);
  for (AVDictionary*& each : options) library().av_dict_set_int(&each, "max_pixels", kMostFramePixels, 0);
  const int status = library().avformat_find_stream_info(format_.get(), options.data());
  for (AVDictionary*& each : options) library().av_dict_free(&each);
  require(file_, status);
}

const AVPacket* Demuxer::next() {
  for (;;) {
    DecodingWatch::poll();
    library().av_packet_unref(packet_.get());
    const int status = library().av_read_frame(format_.get(), packet_.get());
    if (status == AVERROR_EOF) return nullptr;
    require(file_, status);
    if (packet_->stream_index == stream_->index && packet_->size > 0) return packet_.get();
  }
}

Decoder::Decoder(const EncodedFile& file, AVCodecID codec, const AVStream* stream)
    : file_(file),
      codec_(own(library().avcodec_alloc_context3(find_decoder(file, codec)))),
      frame_(own(library().av_frame_alloc())) {
  constexpr unsigned kMostThreads = 4;  // Each holds frames of its own.
  if (stream != nullptr) {
    require(file, library().avcodec_parameters_to_context(codec_.get(), stream->codecpar));
    codec_->pkt_timebase = stream->time_base;
  }
  if (codec_->codec_type == AVMEDIA_TYPE_VIDEO) {
    codec_->thread_count = static_cast<int>(std::clamp(std::thread::hardware_concurrency(), 1U, kMostThreads));
  }
  // FFmpeg counts the padding of rows too.
  codec_->max_pixels = (stream == nullptr ? kMostPixels : kMostFramePixels) + 64 * kMostSide;
  require(file, library().avcodec_open2(codec_.get(), nullptr, nullptr));
}

int Decoder::send(const AVPacket* packet) { return library().avcodec_send_packet(codec_.get(), packet); }

const AVFrame* Decoder::receive() {
  const int status = library().avcodec_receive_frame(codec_.get(), frame_.get());
  if (status == AVERROR(EAGAIN) || status == AVERROR_EOF) return nullptr;
  require(file_, status);
  return frame_.get();
}

void Decoder::reset() { library().avcodec_flush_buffers(codec_.get()); }

RgbConverter::RgbConverter(const EncodedFile& file, ImageSize size)
    : file_(file), padded_(own(library().av_frame_alloc())) {
  padded_->format = AV_PIX_FMT_RGB24;
  padded_->width = size.width;
  padded_->height = size.height;
  if (library().av_frame_get_buffer(padded_.get(), 64) < 0) throw std::bad_alloc();
}

Image RgbConverter::convert(const AVFrame& frame) {
  constexpr int kUnchanged = 1 << 16;
  const Library& ffmpeg = library();
  Image image{padded_->width, padded_->height};
  const auto format = static_cast<AVPixelFormat>(frame.format);
  scaler_.reset(ffmpeg.sws_getCachedContext(scaler_.release(), frame.width, frame.height, format, image.width,
                                            image.height, AV_PIX_FMT_RGB24, SWS_BILINEAR, nullptr, nullptr, nullptr));
  if (!scaler_) file_.fail_as_damaged("its pixels do not convert to RGB");
  const int* matrix = ffmpeg.sws_getCoefficients(frame.colorspace);
  const int is_full_range = frame.color_range == AVCOL_RANGE_JPEG ? 1 : 0;
  ffmpeg.sws_setColorspaceDetails(scaler_.get(), matrix, is_full_range, matrix, 1, 0, kUnchanged, kUnchanged);
  require(file_, ffmpeg.sws_scale(scaler_.get(), frame.data, frame.linesize, 0, frame.height, padded_->data,
                                  padded_->linesize));

  image.rgb.reserve(size_t{3} * image.width * image.height);
  for (ptrdiff_t y = 0; y < image.height; ++y) {
    const uint8_t* row = padded_->data[0] + y * padded_->linesize[0];
    image.rgb.insert(image.rgb.end(), row, row + 3 * image.width);
  }
  return image;
}

}  // namespace impasto::av

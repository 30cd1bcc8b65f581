#include "media/codecs/audio.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "media/codecs.hpp"
#include "media/codecs/ffmpeg.hpp"
#include "media/limits.hpp"

namespace impasto {
namespace {

/// Appends one channel to `out` at its rate, piece by piece. The pieces' own rate may change, as in joined MP3 files.
class RateConverter {
 public:
  RateConverter(int rate, std::vector<float>& out) : to_(rate), out_(out) {
    check_sample_rate(rate, "the sound that the model takes");
  }

  void add(std::span<const float> samples, int rate) {
    if (rate != from_) start(rate);
    if (resampler_) {
      convert(samples);
    } else {
      out_.insert(out_.end(), samples.begin(), samples.end());
    }
  }

  void finish() {
    if (resampler_) convert({});
    resampler_.reset();
  }

 private:
  static int require(int status) {
    if (status < 0)
      fail(ErrorKind::unsupported, "FFmpeg could not change the rate of a sound: {}", av::describe(status));
    return status;
  }

  void start(int rate) {
    finish();
    from_ = rate;
    if (from_ == to_) return;
    resampler_ = av::own(av::library().swr_alloc());
    for (const std::string side : {"i", "o"}) {
      const auto set = [&](const char* key, const std::string& value) {
        require(av::library().av_opt_set(resampler_.get(), (side + key).c_str(), value.c_str(), 0));
      };
      set(IMPASTO_HAS_CHANNEL_LAYOUTS ? "chl" : "cl", "mono");
      set("sf", "flt");
      set("sr", std::to_string(side == "i" ? from_ : to_));
    }
    require(av::library().swr_init(resampler_.get()));
  }

  /// No samples drain the filter.
  void convert(std::span<const float> samples) {
    const auto count = static_cast<int>(samples.size());
    const int room = require(av::library().swr_get_out_samples(resampler_.get(), count));
    const size_t done = out_.size();
    out_.resize(done + room);
    const auto* in = reinterpret_cast<const uint8_t*>(samples.data());
    auto* out = reinterpret_cast<uint8_t*>(out_.data() + done);
    out_.resize(done +
                require(av::library().swr_convert(resampler_.get(), &out, room, count > 0 ? &in : nullptr, count)));
  }

  int from_ = 0;
  int to_;
  std::vector<float>& out_;
  av::Owned<SwrContext> resampler_;
};

template <typename Sample>
std::vector<float> mean_of_channels(const AVFrame& frame, bool is_planar, float zero, float full) {
#if IMPASTO_HAS_CHANNEL_LAYOUTS
  const int channels = frame.ch_layout.nb_channels;
#else
  const int channels = frame.channels;
#endif
  const size_t stride = is_planar ? 1 : channels;
  std::vector<float> mono(frame.nb_samples);
  for (int channel = 0; channel < channels; ++channel) {
    const auto* samples = reinterpret_cast<const Sample*>(frame.extended_data[is_planar ? channel : 0]);
    if (!is_planar) samples += channel;
    for (size_t i = 0; i < mono.size(); ++i) mono[i] += static_cast<float>(samples[i * stride]) - zero;
  }
  for (float& sample : mono) sample /= full * static_cast<float>(channels);
  return mono;
}

std::vector<float> mono_of(const EncodedFile& file, const AVFrame& frame) {
  const AVSampleFormat packed = av::library().av_get_packed_sample_fmt(static_cast<AVSampleFormat>(frame.format));
  const bool is_planar = packed != frame.format;
  switch (packed) {
    case AV_SAMPLE_FMT_U8: return mean_of_channels<uint8_t>(frame, is_planar, 128, 128);
    case AV_SAMPLE_FMT_S16: return mean_of_channels<int16_t>(frame, is_planar, 0, 0x1p15F);
    case AV_SAMPLE_FMT_S32: return mean_of_channels<int32_t>(frame, is_planar, 0, 0x1p31F);
    case AV_SAMPLE_FMT_FLT: return mean_of_channels<float>(frame, is_planar, 0, 1);
    case AV_SAMPLE_FMT_DBL: return mean_of_channels<double>(frame, is_planar, 0, 1);
    default: file.fail_as_damaged("its samples are of no known type");
  }
}

[[noreturn]] void fail_as_empty(const EncodedFile& file) {
  fail(ErrorKind::invalid_argument, "{} has no samples; give a sound with some", file.name);
}

}  // namespace

void inspect_audio(const EncodedFile& file) {
  constexpr double kSlackSeconds = 0.06;  // Encoders differ by a frame or two in what they count.
  av::Demuxer demuxer(file, MediaKind::audio);
  const AVStream& stream = demuxer.stream();
  double seconds = 0;
  bool has_packets = false;
  while (const AVPacket* packet = demuxer.next()) {
    has_packets = true;
    seconds += static_cast<double>(packet->duration) * av_q2d(stream.time_base);
    check_duration(MediaKind::audio, seconds, file.name);
  }
  // These two state no size in bytes for check_structure.
  const bool is_bare = file.format == FileFormat::mp3 || file.format == FileFormat::flac;
  if (is_bare && seconds + kSlackSeconds < demuxer.stated_seconds()) file.fail_as_truncated();
  if (!has_packets) fail_as_empty(file);
  check_sample_rate(stream.codecpar->sample_rate, file.name);
}

std::vector<float> decode_audio(const EncodedFile& file, int rate) {
  av::Demuxer demuxer(file, MediaKind::audio);
  av::Decoder decoder(file, demuxer.stream().codecpar->codec_id, &demuxer.stream());
  std::vector<float> samples;
  RateConverter converter(rate, samples);
  int tags_left = file.format == FileFormat::mp3 ? 8 : 0;  // Tags within an MP3 file arrive as packets.
  for (bool has_more = true; has_more;) {
    const AVPacket* packet = demuxer.next();
    has_more = packet != nullptr;
    const int status = decoder.send(packet);
    if (status < 0 && tags_left-- == 0) file.fail_as_damaged(av::describe(status));
    while (const AVFrame* frame = decoder.receive()) {
      if (frame->nb_samples == 0) continue;
      check_sample_rate(frame->sample_rate, file.name);
      converter.add(mono_of(file, *frame), frame->sample_rate);
      check_duration(MediaKind::audio, static_cast<double>(samples.size()) / rate, file.name);
    }
  }
  converter.finish();
  if (samples.empty()) fail_as_empty(file);
  if (!std::ranges::all_of(samples, [](float sample) { return std::isfinite(sample); })) {
    file.fail_as_damaged("a sample is not a finite number");
  }
  return samples;
}

std::vector<float> convert_rate(std::span<const float> samples, int from, int to) {
  constexpr size_t kPiece = 1 << 16;
  std::vector<float> converted;
  RateConverter converter(to, converted);
  for (size_t at = 0; at < samples.size(); at += kPiece) {
    converter.add(samples.subspan(at, std::min(kPiece, samples.size() - at)), from);
  }
  converter.finish();
  return converted;
}

}  // namespace impasto

#pragma once

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/opt.h>
#include <libswresample/swresample.h>
#include <libswscale/swscale.h>
}

// FFmpeg 5.1 gave channel layouts a type of their own, and 6.1 moved a stream's side data into its parameters.
#define IMPASTO_HAS_CHANNEL_LAYOUTS (LIBAVUTIL_VERSION_INT >= AV_VERSION_INT(57, 28, 100))
#define IMPASTO_HAS_CODED_SIDE_DATA (LIBAVCODEC_VERSION_INT >= AV_VERSION_INT(60, 31, 100))

// clang-format off
#define IMPASTO_FFMPEG_FUNCTIONS(X)                                                                                  \
  X(av_dict_free) X(av_dict_set_int) X(av_frame_alloc) X(av_frame_free) X(av_frame_get_buffer)        \
  X(av_free) X(av_get_packed_sample_fmt) X(av_log_set_level) X(av_malloc) X(av_opt_set)             \
  X(av_strerror)                                                                                                     \
  X(av_new_packet) X(av_packet_alloc) X(av_packet_free) X(av_packet_unref) X(avcodec_alloc_context3)                 \
  X(avcodec_find_decoder) X(avcodec_flush_buffers) X(avcodec_free_context) X(avcodec_get_name) X(avcodec_open2)      \
  X(avcodec_parameters_to_context) X(avcodec_receive_frame) X(avcodec_send_packet)                                   \
  X(av_find_input_format) X(av_read_frame) X(avformat_alloc_context) X(avformat_close_input)                         \
  X(avformat_find_stream_info) X(avformat_open_input) X(avio_alloc_context) X(avio_context_free)                     \
  X(swr_alloc) X(swr_convert) X(swr_free) X(swr_get_out_samples) X(swr_init)                                         \
  X(sws_freeContext) X(sws_getCachedContext) X(sws_getCoefficients) X(sws_scale) X(sws_setColorspaceDetails)
// clang-format on

namespace impasto::av {

/// FFmpeg's functions, under their own names.
struct Library {
#define IMPASTO_DECLARE(name) decltype(&::name) name;  // NOLINT(bugprone-macro-parentheses)
  IMPASTO_FFMPEG_FUNCTIONS(IMPASTO_DECLARE)            // NOLINT(readability-identifier-naming)
#undef IMPASTO_DECLARE
};

/// Opens the libraries at the first call. They bring in scores of others, which would slow down every start.
const Library& library();

}  // namespace impasto::av

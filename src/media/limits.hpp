#pragma once

#include <cstdint>
#include <string_view>

#include "media/source.hpp"

namespace impasto {

inline constexpr int kMostMedia = 64;  ///< In one request.
inline constexpr int kMostSide = 65'535;
inline constexpr int64_t kMostPixels = 100'000'000;
inline constexpr int64_t kMostFramePixels = 40'000'000;
inline constexpr int kMostFrames = 1'000'000;
inline constexpr int kMostVideoSeconds = 4 * 3600;
inline constexpr int kMostAudioSeconds = 30 * 60;
inline constexpr int kLeastSampleRate = 1000;
inline constexpr int kMostSampleRate = 768'000;

// Each refuses what is past its limit. `name` is as in MediaSource.
void check_media_count(size_t count);
void check_file_size(MediaKind kind, uint64_t bytes, std::string_view name);
void check_dimensions(MediaKind kind, int64_t width, int64_t height, std::string_view name);
void check_frame_count(int64_t frames, std::string_view name);
void check_duration(MediaKind kind, double seconds, std::string_view name);
void check_sample_rate(int rate, std::string_view name);

/// Also that it has three bytes for each pixel.
void check_image(const Image& image, MediaKind kind, std::string_view name);

}  // namespace impasto

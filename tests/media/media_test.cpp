#include <cmath>
#include <numbers>
#include <random>
#include <set>
#include <thread>

#include <arpa/inet.h>
#include <gtest/gtest.h>

#include "impasto/error.hpp"
#include "media/base64.hpp"
#include "media/fetch.hpp"
#include "media/source.hpp"
#include "media/watch.hpp"

namespace impasto {
namespace {

Image grey(int width, int height, uint8_t level = 0) {
  return {width, height, std::vector<uint8_t>(size_t{3} * width * height, level)};
}

Media video(int frames, double fps) { return Media::from_frames(std::vector<Image>(frames, grey(1, 1)), fps); }

/// Only parses the address: nothing connects to it.
bool is_public(const char* text) {
  sockaddr_in four{};
  four.sin_family = AF_INET;
  if (inet_pton(AF_INET, text, &four.sin_addr) == 1) return is_public_address(reinterpret_cast<sockaddr&>(four));
  sockaddr_in6 six{};
  six.sin6_family = AF_INET6;
  EXPECT_EQ(inet_pton(AF_INET6, text, &six.sin6_addr), 1);
  return is_public_address(reinterpret_cast<sockaddr&>(six));
}

TEST(Media, DigestsFollowTheContent) {
  const std::vector<Media> all = {
      Media::from_image(grey(2, 3)),
      Media::from_image(grey(3, 2)),
      Media::from_image(grey(2, 3, 1)),
      Media::from_frames({grey(2, 3)}, 1),
      Media::from_frames({grey(2, 3)}, 2),
      Media::from_samples({0, 1}, 8000),
      Media::from_samples({0, 1}, 16000),
      Media::from_arrays(MediaKind::image, {{"a", {{2}, {0, 1}}}}),
      Media::from_arrays(MediaKind::video, {{"a", {{2}, {0, 1}}}}),
      Media::from_arrays(MediaKind::image, {{"a", {{1, 2}, {0, 1}}}}),
      Media::from_arrays(MediaKind::image, {{"b", {{2}, {0, 1}}}}),
  };
  std::set<Digest> digests;
  for (const Media& medium : all) digests.insert(medium.source().digest());
  EXPECT_EQ(digests.size(), all.size());
  EXPECT_EQ(Media::from_image(grey(2, 3)).source().digest(), all[0].source().digest());
}

TEST(Media, RefusesInconsistentData) {
  EXPECT_THROW(Media::from_image({2, 2, {0, 0, 0}}), Error);
  EXPECT_THROW(Media::from_image({}), Error);
  EXPECT_THROW(Media::from_frames({}, 1), Error);
  EXPECT_THROW(Media::from_frames({grey(1, 2), grey(2, 1)}, 1), Error);
  EXPECT_THROW(video(2, NAN), Error);
  EXPECT_THROW(Media::from_samples({}, 16000), Error);
  EXPECT_THROW(Media::from_samples({NAN}, 16000), Error);
  EXPECT_THROW(Media::from_samples({0}, 0), Error);
  EXPECT_THROW(Media::from_arrays(MediaKind::image, {{"a", {{-1, -2}, {0, 1}}}}), Error);
  EXPECT_THROW(video(2, 1).source().image(), Error);
}

// The indices are those of mlx-vlm's formula, by NumPy.
TEST(Media, ChoosesFramesAsMlxVlmDoes) {
  const FrameChoice choice = choose_frames(video(100, 25).source(), 2);
  EXPECT_EQ(choice.indices, (std::vector{0, 14, 28, 42, 57, 71, 85, 99}));
  EXPECT_EQ(choice.fps, 2);
  EXPECT_EQ(choose_frames(video(10, 30).source(), 2).indices, (std::vector{0, 3, 6, 9}));
  EXPECT_EQ(choose_frames(video(3, 30).source(), 2).indices, (std::vector{0, 2}));
  EXPECT_EQ(choose_frames(video(2000, 1).source(), 2).indices.size(), 768U);
  EXPECT_EQ(choose_frames(video(200, 10).source(), 0.7F).indices.size(), 14U);
  EXPECT_THROW(choose_frames(video(1, 30).source(), 2), Error);
}

TEST(Media, ResamplingKeepsATone) {
  const auto tone = [](size_t i, int rate) { return std::sin(2 * std::numbers::pi * 440 * i / rate); };
  std::vector<float> samples(88200);
  for (size_t i = 0; i < samples.size(); ++i) samples[i] = static_cast<float>(tone(i, 44100));
  const std::vector<float> resampled = Media::from_samples(samples, 44100).source().samples(16000);
  ASSERT_EQ(resampled.size(), 32000U);
  for (size_t i = 100; i < 31900; ++i) ASSERT_NEAR(resampled[i], tone(i, 16000), 1e-3) << i;
}

TEST(Media, AWatchEndsDecoding) {
  const Media gif =
      Media::open(MediaKind::video, "data:;base64,R0lGODlhAQABAIAAAAAAAP///yH5BAAKAAAALAAAAAABAAEAAAICRAEAOw==");
  const auto decode = [&] { gif.source().read_frames(std::vector{0}, [](const Image&) {}); };
  {
    const DecodingWatch watch([] { throw std::range_error("enough"); });
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    EXPECT_THROW(decode(), std::range_error);
  }
  decode();
}

TEST(Media, Base64RoundTrips) {
  std::mt19937 random(1);
  for (std::string bytes; bytes.size() < 40; bytes += static_cast<char>(random())) {
    EXPECT_EQ(decode_base64(encode_base64(bytes)), bytes);
  }
  EXPECT_EQ(decode_base64("-_\r\n8"), decode_base64("+/8="));
  EXPECT_FALSE(decode_base64("QUJDR"));
  EXPECT_FALSE(decode_base64("QQ==QQ=="));
}

TEST(Media, TellsPublicAddressesFromOthers) {
  for (const char* address :
       {"11.0.0.1", "172.32.0.1", "100.128.0.1", "2600::1", "::ffff:11.0.0.1", "64:ff9b::b00:1"}) {
    EXPECT_TRUE(is_public(address)) << address;
  }
  for (const char* address :
       {"127.0.0.1", "0.0.0.0", "10.1.2.3", "172.31.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "255.255.255.255",
        "::", "::1", "fe80::1", "fd00::1", "ff02::1", "::ffff:127.0.0.1", "64:ff9b::a00:1", "2002:7f00:1::"}) {
    EXPECT_FALSE(is_public(address)) << address;
  }
}

}  // namespace
}  // namespace impasto

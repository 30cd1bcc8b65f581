#include "image/latents.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "core/error.hpp"
#include "core/random.hpp"
#include "models/media_pass.hpp"

namespace impasto::image {
namespace {

/// Calls `visit` with the index of each value among the tokens, its channel there, and its index among the latents.
template <typename Visit>
void for_each_value(ImageSize size, int depth, PatchOrder order, Visit visit) {
  size_t latent = 0;
  for (int y = 0; y < 2 * size.height; ++y) {
    for (int x = 0; x < 2 * size.width; ++x) {
      const size_t token = static_cast<size_t>(y / 2) * size.width + x / 2;
      const int pixel = y % 2 * 2 + x % 2;
      for (int c = 0; c < depth; ++c) {
        const int channel = order == PatchOrder::by_channel ? 4 * c + pixel : pixel * depth + c;
        visit(token * 4 * depth + channel, channel, latent++);
      }
    }
  }
}

void require_finite(std::span<const float> values) {
  if (are_finite(values)) return;
  fail(ErrorKind::device, "the model's numbers overflowed; use --dtype bfloat16 or float32, or less guidance");
}

/// Rounds ties to even. Adding 2^23 leaves the level in the low bits, where it can be clamped with no branch.
uint8_t to_level(float value) {
  constexpr float kRounder = 0x1p23F;
  constexpr auto kBlack = std::bit_cast<int32_t>(kRounder);
  const auto bits = std::bit_cast<int32_t>((value / 2 + 0.5F) * 255 + kRounder);
  return static_cast<uint8_t>(std::clamp(bits, kBlack, kBlack + 255));
}

/// A few lines at a time, which stay in cache on their way to bytes.
Image download_picture(const Workspace& space, const Plane& plane) {
  constexpr int kPixels = 1 << 15;
  const Tensor& all = plane.pixels;
  Image picture{plane.width, plane.height(), std::vector<uint8_t>(all.elements())};
  auto next = picture.rgb.begin();
  std::vector<float> values;
  for (int first = 0; first < all.rows; first += kPixels) {
    const Tensor part = all.row_slice(first, std::min(kPixels, all.rows - first));
    values.resize(part.elements());
    space.backend().download(values.data(), part.data, values.size() * sizeof(float));
    require_finite(values);
    next = std::ranges::transform(values, next, [](float value) { return to_level(value); }).out;
  }
  return picture;
}

}  // namespace

std::vector<float> make_noise(uint64_t seed, int tokens, int channels) {
  std::vector<float> noise;
  noise.reserve(static_cast<size_t>(tokens) * channels);
  const auto add_pair = [&](uint32_t first, uint32_t second) {  // Box and Muller's transform
    const float radius = std::sqrt(-2 * std::log(to_unit(first)));
    const float angle = 2 * std::numbers::pi_v<float> * to_unit(second);
    noise.push_back(radius * std::cos(angle));
    noise.push_back(radius * std::sin(angle));
  };
  for (int token = 0; token < tokens; ++token) {
    const RandomKey key{.seed = seed, .position = static_cast<uint32_t>(token), .purpose = RandomPurpose::noise};
    for (int block = 0; block < channels / 4; ++block) {
      const RandomWords words = random_block(key, block);
      add_pair(words.x, words.y);
      add_pair(words.z, words.w);
    }
  }
  return noise;
}

std::vector<float> to_tokens(Workspace& space, const Vae& vae, PatchOrder order, const Image& picture) {
  std::vector<float> pixels(picture.rgb.size());
  std::ranges::transform(picture.rgb, pixels.begin(),
                         [](uint8_t level) { return static_cast<float>(level) / 255 * 2 - 1; });
  Pass& pass = space.pass();
  begin_without_tokens(pass);
  const Plane encoded = vae.encode(pass, {table(pass, pixels, 3), picture.width});
  space.run();
  const std::vector<float> latents = space.download(encoded.pixels);
  std::vector<float> tokens(latents.size());
  for_each_value({encoded.width / 2, encoded.height() / 2}, vae.latent_channels(), order,
                 [&](size_t value, int channel, size_t latent) {
                   tokens[value] = (latents[latent] - vae.patch_means()[channel]) / vae.patch_deviations()[channel];
                 });
  return tokens;
}

Image to_picture(Workspace& space, const Vae& vae, PatchOrder order, std::span<const float> tokens, ImageSize size) {
  require_finite(tokens);
  std::vector<float> latents(tokens.size());
  for_each_value(size, vae.latent_channels(), order, [&](size_t value, int channel, size_t latent) {
    latents[latent] = tokens[value] * vae.patch_deviations()[channel] + vae.patch_means()[channel];
  });
  Pass& pass = space.pass();
  begin_without_tokens(pass);
  const Plane decoded = vae.decode(pass, {table(pass, latents, vae.latent_channels()), 2 * size.width});
  space.run();
  return download_picture(space, decoded);
}

}  // namespace impasto::image

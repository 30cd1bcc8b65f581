#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "image/denoiser.hpp"
#include "image/vae.hpp"

// Between pixels and the transformer's tokens.

namespace impasto::image {

/// Standard normal values that depend on nothing but the seed, the token and the channel.
std::vector<float> make_noise(uint64_t seed, int tokens, int channels);

/// For a picture whose sides are multiples of kTokenSide.
std::vector<float> to_tokens(Workspace& space, const Vae& vae, PatchOrder order, const Image& picture);
/// `size` is in tokens.
Image to_picture(Workspace& space, const Vae& vae, PatchOrder order, std::span<const float> tokens, ImageSize size);

}  // namespace impasto::image

#pragma once

#include <cstdint>

// Counter-based random numbers. A value depends only on its key and index, so a request's draws depend neither on its
// neighbours in a batch nor on the device. Everything here is constexpr, which lets CUDA kernels call it too.

namespace impasto {

enum class RandomPurpose : uint8_t { draw, noise, reveal, weights };

struct RandomKey {
  uint64_t seed = 0;
  uint32_t position = 0;
  uint32_t step = 0;
  RandomPurpose purpose = RandomPurpose::draw;

  bool operator==(const RandomKey&) const = default;
};

struct RandomWords {
  uint32_t x, y, z, w;
};

/// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
constexpr RandomWords philox(RandomWords counter, uint64_t key) {
  auto key0 = static_cast<uint32_t>(key);
  auto key1 = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter.x;
    const uint64_t second = uint64_t{0xCD9E8D57} * counter.z;
    counter = {static_cast<uint32_t>(second >> 32) ^ counter.y ^ key0, static_cast<uint32_t>(second),
               static_cast<uint32_t>(first >> 32) ^ counter.w ^ key1, static_cast<uint32_t>(first)};
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  return counter;
}

/// Words 4 * block to 4 * block + 3 of the key's stream.
constexpr RandomWords random_block(const RandomKey& key, uint32_t block) {
  return philox({block, key.position, key.step, static_cast<uint32_t>(key.purpose)}, key.seed);
}

constexpr uint32_t random_word(const RandomKey& key, uint32_t index) {
  const RandomWords words = random_block(key, index / 4);
  switch (index % 4) {
    case 0: return words.x;
    case 1: return words.y;
    case 2: return words.z;
    default: return words.w;
  }
}

/// Uniform in the open interval (0, 1), and exact in float32.
constexpr float to_unit(uint32_t word) { return (static_cast<float>(word >> 9) + 0.5F) * 0x1p-23F; }

/// Uniform in [0, limit).
constexpr uint32_t to_range(uint32_t word, uint32_t limit) {
  return static_cast<uint32_t>(static_cast<uint64_t>(word) * limit >> 32);
}

/// The bounds of the Gumbel noise -ln(-ln(to_unit(word))): a token further than their difference below the best one
/// cannot be drawn, so its noise need not be computed.
inline constexpr float kLeastGumbel = -2.82F;
inline constexpr float kGreatestGumbel = 16.64F;

}  // namespace impasto

#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <string_view>

#include "grammar/matcher.hpp"

namespace impasto::grammar {

/// Takes a seeded number of random allowed bytes.
inline std::string random_prefix(Matcher& matcher, uint32_t seed) {
  // Bytes that JSON gives a meaning are tried first half of the time, or a walk would never leave its first string.
  constexpr std::string_view kLikely = R"("""",,,::{{[[}]\u-.0019aabde)";
  std::mt19937 random(seed);
  std::string text;
  State state = matcher.start();
  const auto try_byte = [&](char byte) {
    const State next = matcher.step_bytes(state, {&byte, 1});
    if (next == kDead) return false;
    state = next;
    text += byte;
    return true;
  };
  const auto try_some_byte = [&] {
    for (int tries = random() % 2 == 0 ? 4 : 0; tries > 0; --tries) {
      if (try_byte(kLikely[random() % kLikely.size()])) return true;
    }
    const uint32_t first = random() % (random() % 8 == 0 ? 256 : 128);
    const uint32_t stride = random() | 1;
    for (const bool allow_space : {random() % 16 == 0, true}) {
      for (uint32_t i = 0; i < 256; ++i) {
        const auto byte = static_cast<uint8_t>(first + i * stride);
        if ((allow_space || byte > ' ') && try_byte(static_cast<char>(byte))) return true;
      }
    }
    return false;
  };
  for (uint32_t steps = random() % (8U << seed % 6); steps > 0 && try_some_byte();) --steps;
  return text;
}

}  // namespace impasto::grammar

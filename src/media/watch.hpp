#pragma once

#include <functional>

#include "core/stopwatch.hpp"

namespace impasto {

/// While one lives, the decoding of video and sound on its thread calls `check` every few hundredths of a second, and
/// ends with whatever that throws. So a caller can give up on work that lies several layers below it.
class DecodingWatch {
 public:
  explicit DecodingWatch(std::function<void()> check);
  DecodingWatch(const DecodingWatch&) = delete;
  DecodingWatch& operator=(const DecodingWatch&) = delete;
  ~DecodingWatch();

  /// For decoders, between packets.
  static void poll();

 private:
  std::function<void()> check_;
  DecodingWatch* outer_;
  Stopwatch since_check_;
};

}  // namespace impasto

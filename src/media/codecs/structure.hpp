#pragma once

#include <cstdint>
#include <string_view>

#include "media/file_format.hpp"

namespace impasto {

/// Refuses a video or sound file whose parts claim more bytes than it has. FFmpeg would play what is there.
void check_structure(const EncodedFile& file);

/// Steps through a GIF file's extensions and images, and refuses one that breaks off.
class GifBlocks {
 public:
  explicit GifBlocks(const EncodedFile& file);

  /// What comes before the blocks.
  std::string_view screen() const { return screen_; }
  /// Empty at the end.
  std::string_view next();

 private:
  const EncodedFile& file_;
  std::string_view screen_;
  uint64_t offset_;
};

}  // namespace impasto

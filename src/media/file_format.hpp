#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "impasto/types.hpp"

namespace impasto {

enum class FileFormat : uint8_t { jpeg, png, webp, bmp, gif, mp4, matroska, wav, mp3, aac, flac, ogg };

/// Tells the format from a file's first bytes. If it cannot hold media of this kind, the error says what the file is.
FileFormat identify(MediaKind kind, std::string_view bytes, std::string_view name);

/// Its bytes outlive it.
struct EncodedFile {
  FileFormat format;
  std::string_view bytes;
  std::string_view name;  ///< As in MediaSource.

  [[noreturn]] void fail_as_truncated() const;
  /// `reason` is a decoder's own words.
  [[noreturn]] void fail_as_damaged(std::string_view reason) const;
};

}  // namespace impasto

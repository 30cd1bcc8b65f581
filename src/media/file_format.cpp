#include "media/file_format.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "checkpoint/names.hpp"
#include "core/error.hpp"
#include "core/utf8.hpp"
#include "media/bytes.hpp"

namespace impasto {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view description;
  std::optional<FileFormat> format;  ///< None for those that are known only to be named.
};

constexpr Signature kMp3 = {0, "ID3", "an MP3 sound", FileFormat::mp3};

// The first match counts.
constexpr auto kSignatures = std::to_array<Signature>({
    {0, "\xFF\xD8\xFF", "a JPEG picture", FileFormat::jpeg},
    {0, "\x89PNG", "a PNG picture", FileFormat::png},
    {8, "WEBP", "a WebP picture", FileFormat::webp},
    {0, "GIF8", "a GIF picture", FileFormat::gif},
    {4, "ftypavi", "an AVIF picture"},
    {4, "ftyphei", "a HEIC picture"},
    {4, "ftypmif1", "a HEIF picture"},
    {4, "ftypM4A", "an M4A sound", FileFormat::mp4},
    {4, "ftyp", "an MP4 file", FileFormat::mp4},
    {4, "moov", "a QuickTime file", FileFormat::mp4},
    {4, "mdat", "a QuickTime file", FileFormat::mp4},
    {4, "wide", "a QuickTime file", FileFormat::mp4},
    {0, "\x1A\x45\xDF\xA3", "a WebM or Matroska file", FileFormat::matroska},
    {8, "WAVE", "a WAV sound", FileFormat::wav},
    {0, "fLaC", "a FLAC sound", FileFormat::flac},
    {0, "OggS", "an Ogg file", FileFormat::ogg},
    kMp3,
    {0, "\xFF\xF1", "an AAC sound", FileFormat::aac},
    {0, "\xFF\xF9", "an AAC sound", FileFormat::aac},
    {0, "BM", "a BMP picture", FileFormat::bmp},
    {0, "II*\0"sv, "a TIFF picture"},
    {0, "MM\0*"sv, "a TIFF picture"},
    {8, "AVI ", "an AVI video"},
    {8, "AIF", "an AIFF sound"},
    {0, "%PDF", "a PDF document"},
    {0, "PK\3\4", "a ZIP archive"},
    {0, "#EXTM3U", "a playlist"},
    {0, "version https://git-lfs", "a Git LFS pointer"},
});

/// An ID3 tag may stand before other sounds than MP3. Its size has seven bits to a byte.
std::string_view after_id3(std::string_view bytes) {
  if (!bytes.starts_with("ID3")) return {};
  uint64_t size = 0;
  for (int i = 6; i < 10; ++i) size = size << 7 | byte_at(bytes, i);
  return slice(bytes, 10 + size);
}

std::string_view describe_unknown(std::string_view bytes) {
  const std::string head = lowercase(without_bom(slice(bytes, 0, 512)));
  if (head.find("<html") != std::string::npos || head.starts_with("<!doctype html")) return "a web page";
  if (head.find("<svg") != std::string::npos) return "an SVG drawing";
  const auto is_binary = [](unsigned char c) { return c < ' ' && c != '\t' && c != '\r' && c != '\n'; };
  return std::ranges::any_of(head, is_binary) ? "of an unknown format" : "text";
}

Signature signature_of(std::string_view bytes) {
  if (const std::string_view sound = after_id3(bytes); !sound.empty()) {
    const Signature inner = signature_of(slice(sound, 0, 4));
    if (inner.format == FileFormat::flac || inner.format == FileFormat::aac) return inner;
  }
  for (const Signature& signature : kSignatures) {
    if (signature.format == FileFormat::bmp && big_endian(bytes, 15, 3) != 0) continue;  // Text may begin "BM" too.
    if (slice(bytes, signature.offset).starts_with(signature.magic)) return signature;
  }
  const bool starts_layer_3_frame = (big_endian(bytes, 0, 2) & 0xFFE6) == 0xFFE2;
  return starts_layer_3_frame ? kMp3 : Signature{.description = describe_unknown(bytes)};
}

bool can_hold(FileFormat format, MediaKind kind) {
  switch (format) {
    case FileFormat::jpeg:
    case FileFormat::png:
    case FileFormat::webp:
    case FileFormat::bmp: return kind == MediaKind::image;
    case FileFormat::gif: return kind != MediaKind::audio;
    case FileFormat::mp4:
    case FileFormat::matroska: return kind != MediaKind::image;
    default: return kind == MediaKind::audio;
  }
}

std::string_view formats_of(MediaKind kind) {
  if (kind == MediaKind::image) return "an image must be JPEG, PNG, WebP, GIF or BMP";
  if (kind == MediaKind::video) return "a video must be MP4, QuickTime, WebM, Matroska or GIF";
  return "audio must be WAV, MP3, FLAC, M4A, AAC, Ogg or WebM";
}

}  // namespace

FileFormat identify(MediaKind kind, std::string_view bytes, std::string_view name) {
  const Signature found = bytes.empty() ? Signature{.description = "empty"} : signature_of(bytes);
  if (found.format && can_hold(*found.format, kind)) return *found.format;
  fail(ErrorKind::invalid_argument, "{} is {}; {}", name, found.description, formats_of(kind));
}

void EncodedFile::fail_as_truncated() const {
  fail(ErrorKind::invalid_argument, "{} is truncated; copy or download it again", name);
}

void EncodedFile::fail_as_damaged(std::string_view reason) const {
  fail(ErrorKind::invalid_argument, "{} is damaged or truncated ({}); copy or save it again", name, reason);
}

}  // namespace impasto

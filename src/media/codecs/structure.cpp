#include "media/codecs/structure.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "media/bytes.hpp"
#include "media/limits.hpp"

namespace impasto {
namespace {

uint64_t palette_bytes(uint8_t flags) { return (flags & 0x80) != 0 ? 6 << (flags & 7) : 0; }

void check_gif(const EncodedFile& file) {
  GifBlocks blocks(file);
  while (!blocks.next().empty()) continue;
}

void check_wav(const EncodedFile& file) {
  constexpr uint64_t kUnknownFrom = 0x7F00'0000;  // A program that writes to a pipe puts some huge size.
  uint64_t at = 12;
  while (slice(file.bytes, at, 4) != "data") {
    if (at >= file.bytes.size()) file.fail_as_truncated();
    at += 8 + (little_endian(file.bytes, at + 4, 4) + 1) / 2 * 2;
  }
  const uint64_t size = little_endian(file.bytes, at + 4, 4);
  if (size < kUnknownFrom && at + 8 + size > file.bytes.size()) file.fail_as_truncated();
}

void check_ogg(const EncodedFile& file) {
  constexpr uint8_t kEndOfStream = 4;
  uint64_t at = 0;
  bool has_ended = false;
  while (slice(file.bytes, at, 4) == "OggS") {
    has_ended = (byte_at(file.bytes, at + 5) & kEndOfStream) != 0;
    const std::string_view segments = slice(file.bytes, at + 27, byte_at(file.bytes, at + 26));
    at += 27 + byte_at(file.bytes, at + 26);
    for (const char size : segments) at += static_cast<uint8_t>(size);
  }
  if (at > file.bytes.size() || (!has_ended && at < file.bytes.size())) file.fail_as_truncated();
}

/// The header and the segment each have an id of four bytes and a size, whose leading zeros tell its own length.
void check_matroska(const EncodedFile& file) {
  uint64_t at = 0;
  for (int element = 0; element < 2; ++element) {
    const int length = std::min(std::countl_zero(byte_at(file.bytes, at + 4)) + 1, 8);
    const uint64_t unknown = (uint64_t{1} << 7 * length) - 1;  // As a browser's recording has.
    const uint64_t size = big_endian(file.bytes, at + 4, length) & unknown;
    if (size == unknown) return;
    at += 4 + length + size;
    if (at > file.bytes.size()) file.fail_as_truncated();
  }
}

/// Sums the samples that an MP4 file lists, for each of which FFmpeg makes an entry before it reads any.
class SampleTally {
 public:
  explicit SampleTally(const EncodedFile& file) : file_(file) {}

  void add_box(std::string_view type, std::string_view content) {
    constexpr uint64_t kMostEntries = 4'000'000;
    if (type == "trak") is_sound_ = has_unit_steps_ = false;
    if (type == "hdlr" && slice(content, 8, 4) == "soun") is_sound_ = true;
    if (type == "stts") has_unit_steps_ = big_endian(content, 4, 4) == 1 && big_endian(content, 12, 4) == 1;
    if (type != "stsz" && type != "stz2" && type != "trun") return;
    const uint64_t count = big_endian(content, type == "trun" ? 4 : 8, 4);
    samples_ += count;
    // Uncompressed sound lists each of its samples, but gets an entry for a chunk of them.
    if (type == "trun" || !is_sound_ || !has_unit_steps_) entries_ += count;
    if (samples_ > file_.bytes.size()) file_.fail_as_damaged("it lists more samples than it has bytes");
    if (entries_ > kMostEntries) check_frame_count(static_cast<int64_t>(entries_), file_.name);
  }

 private:
  const EncodedFile& file_;
  uint64_t samples_ = 0;
  uint64_t entries_ = 0;
  bool is_sound_ = false;
  bool has_unit_steps_ = false;
};

void check_boxes(const EncodedFile& file, std::string_view boxes, int depth, SampleTally& tally) {
  constexpr std::array<std::string_view, 7> kParents = {"moov", "trak", "mdia", "minf", "stbl", "moof", "traf"};
  constexpr int kDeepest = 5;
  while (boxes.size() >= 8) {
    const std::string_view type = boxes.substr(4, 4);
    const bool is_large = big_endian(boxes, 0, 4) == 1;
    const uint64_t header = is_large ? 16 : 8;
    uint64_t size = is_large ? big_endian(boxes, 8, 8) : big_endian(boxes, 0, 4);
    if (size < header) size = boxes.size();
    const bool is_parent = std::ranges::count(kParents, type) > 0;
    // Cameras append notes of their own, which are no boxes.
    if (size > boxes.size() && depth == 0 && (is_parent || type == "mdat")) file.fail_as_truncated();

    const std::string_view content = slice(slice(boxes, 0, size), header);
    tally.add_box(type, content);
    if (is_parent && depth == kDeepest) file.fail_as_damaged("its boxes nest too deeply");
    if (is_parent) check_boxes(file, content, depth + 1, tally);
    boxes = slice(boxes, size);
  }
}

}  // namespace

void check_structure(const EncodedFile& file) {
  if (file.format == FileFormat::gif) check_gif(file);
  if (file.format == FileFormat::wav) check_wav(file);
  if (file.format == FileFormat::ogg) check_ogg(file);
  if (file.format == FileFormat::matroska) check_matroska(file);
  if (SampleTally tally(file); file.format == FileFormat::mp4) check_boxes(file, file.bytes, 0, tally);
}

GifBlocks::GifBlocks(const EncodedFile& file) : file_(file), offset_(13 + palette_bytes(byte_at(file.bytes, 10))) {
  if (offset_ > file.bytes.size()) file.fail_as_truncated();
  screen_ = file.bytes.substr(0, offset_);
}

std::string_view GifBlocks::next() {
  const std::string_view bytes = file_.bytes;
  offset_ = std::min(bytes.find_first_not_of('\0', offset_), bytes.size());  // Some writers pad their blocks.
  const uint64_t start = offset_;
  if (start == bytes.size() || bytes[start] == ';') return {};
  if (bytes[start] != ',' && bytes[start] != '!') file_.fail_as_damaged("it has a block of no known type");
  offset_ += bytes[start] == ',' ? 11 + palette_bytes(byte_at(bytes, start + 9)) : 2;
  while (byte_at(bytes, offset_) != 0) offset_ += 1 + byte_at(bytes, offset_);
  if (++offset_ > bytes.size()) file_.fail_as_truncated();
  return bytes.substr(start, offset_ - start);
}

}  // namespace impasto

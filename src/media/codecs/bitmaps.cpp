// GIF and BMP, which FFmpeg decodes. Their headers are read here, so that opening one needs no library.

#include <cstdlib>

#include "media/bytes.hpp"
#include "media/codecs/ffmpeg.hpp"
#include "media/codecs/pictures.hpp"
#include "media/codecs/structure.hpp"
#include "media/limits.hpp"

namespace impasto {
namespace {

PictureHeader header_of(const EncodedFile& file, int64_t width, int64_t height) {
  check_dimensions(MediaKind::image, width, height, file.name);
  return {.size = {static_cast<int>(width), static_cast<int>(height)}};
}

Image decode_packet(const EncodedFile& file, AVCodecID codec, std::string_view bytes, ImageSize size) {
  av::Decoder decoder(file, codec);
  const int status = decoder.send(av::copy_to_packet(bytes).get());
  if (status < 0) file.fail_as_damaged(av::describe(status));
  decoder.send(nullptr);
  const AVFrame* frame = decoder.receive();
  if (frame == nullptr) file.fail_as_damaged("it holds no picture");
  return av::RgbConverter(file, size).convert(*frame);
}

struct FirstGifImage {
  std::string_view screen;  ///< The header and the shared palette.
  std::string_view image;
  uint8_t transparent_index = 0;
};

FirstGifImage first_image_of(const EncodedFile& file) {
  constexpr std::string_view kGraphicControl = "\x21\xF9";
  GifBlocks blocks(file);
  FirstGifImage first{.screen = blocks.screen()};
  for (std::string_view block = blocks.next(); !block.empty(); block = blocks.next()) {
    if (block.starts_with(kGraphicControl) && (byte_at(block, 3) & 1) != 0) first.transparent_index = byte_at(block, 6);
    if (!block.starts_with(',')) continue;
    first.image = block;
    return first;
  }
  file.fail_as_truncated();
}

PictureHeader inspect_gif(const EncodedFile& file) {
  const std::string_view screen = first_image_of(file).screen;
  return header_of(file, static_cast<int>(little_endian(screen, 6, 2)), static_cast<int>(little_endian(screen, 8, 2)));
}

/// FFmpeg would paint transparent pixels white, where Pillow shows their palette entry; so it is not told of them.
Image decode_gif(const EncodedFile& file, ImageSize size) {
  constexpr size_t kBackgroundIndex = 11;
  const FirstGifImage first = first_image_of(file);
  std::string opaque(first.screen);
  opaque[kBackgroundIndex] = static_cast<char>(first.transparent_index);
  opaque.append(first.image).append(";");
  return decode_packet(file, AV_CODEC_ID_GIF, opaque, size);
}

PictureHeader inspect_bmp(const EncodedFile& file) {
  constexpr uint64_t kRle8 = 1;
  constexpr uint64_t kRle4 = 2;
  const auto field = [&](int offset, int size) { return little_endian(file.bytes, offset, size); };
  const uint64_t header_bytes = field(14, 4);
  if (file.bytes.size() <= 14 + header_bytes) file.fail_as_truncated();
  const bool is_os2 = header_bytes == 12;
  const int side = is_os2 ? 2 : 4;
  const int64_t width = static_cast<int32_t>(field(18, side));
  const int64_t height = std::abs(int64_t{static_cast<int32_t>(field(18 + side, side))});  // Negative if top-down.
  const PictureHeader header = header_of(file, width, height);

  const bool has_runs = !is_os2 && (field(30, 4) == kRle8 || field(30, 4) == kRle4);
  const uint64_t row_bytes = (width * field(20 + 2 * side, 2) + 31) / 32 * 4;
  if (field(10, 4) + (has_runs ? field(34, 4) : row_bytes * height) > file.bytes.size()) file.fail_as_truncated();
  return header;
}

Image decode_bmp(const EncodedFile& file, ImageSize size) {
  return decode_packet(file, AV_CODEC_ID_BMP, file.bytes, size);
}

}  // namespace

const PictureCodec kGifCodec = {inspect_gif, decode_gif};
const PictureCodec kBmpCodec = {inspect_bmp, decode_bmp};

}  // namespace impasto

#include <cstring>
#include <memory>

#include <webp/demux.h>

#include "media/bytes.hpp"
#include "media/codecs/pictures.hpp"
#include "media/limits.hpp"

namespace impasto {
namespace {

std::string_view chunk_of(const WebPDemuxer* demuxer, const char* type) {
  WebPChunkIterator found{};
  if (WebPDemuxGetChunk(demuxer, type, 1, &found) == 0) return {};
  const std::string_view content(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
  WebPDemuxReleaseChunkIterator(&found);
  return content;
}

PictureHeader inspect(const EncodedFile& file) {
  if (little_endian(file.bytes, 4, 4) + 8 > file.bytes.size()) file.fail_as_truncated();
  const WebPData data{data_of(file.bytes), file.bytes.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> demuxer(WebPDemux(&data), WebPDemuxDelete);
  if (!demuxer) file.fail_as_damaged("its chunks do not parse");
  const ImageSize size{static_cast<int>(WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_WIDTH)),
                       static_cast<int>(WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_HEIGHT))};
  check_dimensions(MediaKind::image, size.width, size.height, file.name);
  return {size, Orientation::from_metadata(chunk_of(demuxer.get(), "EXIF"), chunk_of(demuxer.get(), "XMP "))};
}

/// The decoder of animations takes still pictures too.
Image decode(const EncodedFile& file, ImageSize size) {
  const WebPData data{data_of(file.bytes), file.bytes.size()};
  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(WebPAnimDecoderNew(&data, nullptr),
                                                                                   WebPAnimDecoderDelete);
  uint8_t* rgba = nullptr;
  int timestamp = 0;
  if (!decoder || WebPAnimDecoderGetNext(decoder.get(), &rgba, &timestamp) == 0) {
    file.fail_as_damaged("its pixels do not decode");
  }
  std::vector<uint8_t> rgb(3 * size.pixels());
  for (int64_t i = 0; i < size.pixels(); ++i) std::memcpy(&rgb[3 * i], rgba + 4 * i, 3);
  return {size.width, size.height, std::move(rgb)};
}

}  // namespace

const PictureCodec kWebpCodec = {inspect, decode};

}  // namespace impasto

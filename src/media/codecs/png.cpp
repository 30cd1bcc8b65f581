#include <cstring>
#include <new>

#include <png.h>

#include "core/error.hpp"
#include "core/utf8.hpp"
#include "media/bytes.hpp"
#include "media/codecs/pictures.hpp"
#include "media/limits.hpp"
#include "media/png_writer.hpp"

namespace impasto {
namespace {

/// libpng's state for one file.
class Png {
 public:
  enum class Direction : uint8_t { read, write };

  explicit Png(Direction direction)
      : direction_(direction),
        png_((direction == Direction::read ? png_create_read_struct : png_create_write_struct)(
            PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr)),
        info_(png_create_info_struct(png_)) {
    if (info_ == nullptr) {
      destroy();
      throw std::bad_alloc();
    }
    png_set_error_fn(png_, this, on_error, [](png_structp, const char* /*warning*/) {});
  }
  Png(const Png&) = delete;
  Png& operator=(const Png&) = delete;
  ~Png() { destroy(); }

  template <typename Action>
  bool run(const Action& action) {
    return completes(exit_, [&] { action(png_, info_); });
  }
  const std::string& error() const { return error_; }

 private:
  [[noreturn]] static void on_error(png_structp png, const char* message) {
    auto& self = *static_cast<Png*>(png_get_error_ptr(png));
    self.error_ = message;
    std::longjmp(self.exit_, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
  }

  void destroy() {
    if (direction_ == Direction::read) {
      png_destroy_read_struct(&png_, &info_, nullptr);
    } else {
      png_destroy_write_struct(&png_, &info_);
    }
  }

  Direction direction_;
  png_structp png_;
  png_infop info_;
  std::string error_;
  std::jmp_buf exit_{};
};

/// Walks the chunks itself, as libpng reaches those after the pixels only by decoding the pixels.
PictureHeader inspect(const EncodedFile& file) {
  const std::string_view bytes = file.bytes;
  if (bytes.size() < 33) file.fail_as_truncated();
  if (slice(bytes, 12, 4) != "IHDR") file.fail_as_damaged("it does not begin with its header");
  const auto width = static_cast<int64_t>(big_endian(bytes, 16, 4));
  const auto height = static_cast<int64_t>(big_endian(bytes, 20, 4));
  check_dimensions(MediaKind::image, width, height, file.name);

  std::string_view exif;
  std::string_view xmp;
  for (uint64_t at = 8; slice(bytes, at + 4, 4) != "IEND"; at += 12 + big_endian(bytes, at, 4)) {
    if (at >= bytes.size()) file.fail_as_truncated();
    const std::string_view type = slice(bytes, at + 4, 4);
    const std::string_view content = slice(bytes, at + 8, big_endian(bytes, at, 4));
    if (type == "eXIf") exif = content;
    if (type == "iTXt" && content.starts_with("XML:com.adobe.xmp")) xmp = content;
  }
  return {{static_cast<int>(width), static_cast<int>(height)}, Orientation::from_metadata(exif, xmp)};
}

void read_bytes(png_structp png, png_bytep out, size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) png_error(png, "it ends early");
  std::memcpy(out, rest.data(), count);
  rest.remove_prefix(count);
}

Image decode(const EncodedFile& file, ImageSize size) {
  const size_t row = size_t{3} * size.width;
  Image image{size.width, size.height};
  std::string_view rest = file.bytes;
  Png reader(Png::Direction::read);
  const bool is_whole = reader.run([&](png_structp png, png_infop info) {
    png_set_read_fn(png, &rest, read_bytes);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // Texts and profiles may inflate hugely.
    png_read_info(png, info);
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (png_get_rowbytes(png, info) != row) png_error(png, "its rows do not fit its header");
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < size.height; ++y)
        png_read_row(png, pass == 0 ? add_row(image) : &image.rgb[y * row], nullptr);
    }
  });
  if (!is_whole) file.fail_as_damaged(reader.error());
  return image;
}

void write_bytes(png_structp png, png_bytep bytes, size_t count) {
  static_cast<std::string*>(png_get_io_ptr(png))->append(reinterpret_cast<const char*>(bytes), count);
}

/// The content of an iTXt chunk: no compression, no language and no translated keyword.
std::string text_chunk(const PngText& text) {
  constexpr size_t kLongestKeyword = 79;
  if (text.keyword.empty() || text.keyword.size() > kLongestKeyword) {
    fail(ErrorKind::internal, "{} cannot be the keyword of a PNG text", quote(text.keyword));
  }
  require_utf8(text.text, text.keyword);
  return text.keyword + std::string(5, '\0') + text.text;
}

}  // namespace

const PictureCodec kPngCodec = {inspect, decode};

std::string encode_png(const Image& image, std::span<const PngText> texts) {
  check_image(image, MediaKind::image, "the picture");
  std::vector<std::string> chunks;
  chunks.reserve(texts.size());
  for (const PngText& text : texts) chunks.push_back(text_chunk(text));

  std::string bytes;
  Png writer(Png::Direction::write);
  const bool is_whole = writer.run([&](png_structp png, png_infop info) {
    png_set_write_fn(png, &bytes, write_bytes, [](png_structp) {});
    png_set_compression_level(png, 3);  // The default takes several times as long, to save a few percent.
    png_set_IHDR(png, info, image.width, image.height, 8, PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, info);
    for (const std::string& chunk : chunks) png_write_chunk(png, data_of("iTXt"), data_of(chunk), chunk.size());
    for (int y = 0; y < image.height; ++y) png_write_row(png, &image.rgb[size_t{3} * image.width * y]);
    png_write_end(png, nullptr);
  });
  if (!is_whole) fail(ErrorKind::internal, "libpng could not write the picture: {}", writer.error());
  return bytes;
}

}  // namespace impasto

#include <array>
#include <cstdio>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "media/bytes.hpp"
#include "media/codecs/pictures.hpp"
#include "media/limits.hpp"

namespace impasto {
namespace {

/// Files hold the complement of each ink, after Photoshop. This rounds as Pillow does.
void inks_to_rgb(const std::vector<uint8_t>& inks, uint8_t* rgb) {
  for (size_t pixel = 0; pixel < inks.size() / 4; ++pixel) {
    const int white = inks[4 * pixel + 3];
    for (size_t c = 0; c < 3; ++c) rgb[3 * pixel + c] = white - ((255 - inks[4 * pixel + c]) * white + 127) / 255;
  }
}

class JpegReader {
 public:
  explicit JpegReader(const EncodedFile& file) : file_(file) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  PictureHeader read_header() {
    run([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, data_of(file_.bytes), file_.bytes.size());
      jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, UINT16_MAX);
      jpeg_read_header(&jpeg_, TRUE);
    });
    check_dimensions(MediaKind::image, jpeg_.image_width, jpeg_.image_height, file_.name);
    const std::string_view scans = file_.bytes.substr(file_.bytes.size() - jpeg_.src->bytes_in_buffer);
    if (scans.rfind("\xFF\xD9") == std::string_view::npos) file_.fail_as_truncated();
    return {{static_cast<int>(jpeg_.image_width), static_cast<int>(jpeg_.image_height)},
            Orientation::from_metadata(metadata("Exif"), metadata("http://ns.adobe.com/xap/"))};
  }

  Image read_pixels(ImageSize size) {
    const bool has_inks = jpeg_.num_components == 4;
    jpeg_.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    std::vector<uint8_t> inks(has_inks ? size_t{4} * size.width : 0);
    Image image{size.width, size.height};
    run([&] {
      jpeg_start_decompress(&jpeg_);
      for (int y = 0; y < size.height; ++y) {
        uint8_t* rgb = add_row(image);
        JSAMPROW row = has_inks ? inks.data() : rgb;
        jpeg_read_scanlines(&jpeg_, &row, 1);
        inks_to_rgb(inks, rgb);
      }
    });
    return image;
  }

 private:
  static JpegReader& owner(j_common_ptr jpeg) { return *static_cast<JpegReader*>(jpeg->client_data); }

  [[noreturn]] static void on_error(j_common_ptr jpeg) {
    std::longjmp(owner(jpeg).exit_, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
  }

  /// Most warnings are of flaws that viewers overlook. After these, libjpeg would make up the missing pixels.
  static void on_message(j_common_ptr jpeg, int /*level*/) {
    if (jpeg->err->msg_code == JWRN_JPEG_EOF || jpeg->err->msg_code == JWRN_HIT_MARKER) on_error(jpeg);
  }

  /// Each scan goes over the whole picture, and may take only a few bytes.
  static void on_progress(j_common_ptr jpeg) {
    constexpr int kMostScans = 100;
    if (owner(jpeg).jpeg_.input_scan_number <= kMostScans) return;
    jpeg->err->msg_code = JERR_BAD_SCAN_SCRIPT;
    jpeg->err->msg_parm.i[0] = kMostScans;
    on_error(jpeg);
  }

  template <typename Action>
  void run(const Action& action) {
    if (completes(exit_, action)) return;
    if (errors_.msg_code == JWRN_JPEG_EOF) file_.fail_as_truncated();
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), message.data());
    file_.fail_as_damaged(message.data());
  }

  std::string_view metadata(std::string_view prefix) const {
    for (const auto* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view content(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (content.starts_with(prefix)) return content;
    }
    return {};
  }

  const EncodedFile& file_;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf exit_{};
};

PictureHeader inspect(const EncodedFile& file) { return JpegReader(file).read_header(); }

Image decode(const EncodedFile& file, ImageSize size) {
  JpegReader reader(file);
  reader.read_header();
  return reader.read_pixels(size);
}

}  // namespace

const PictureCodec kJpegCodec = {inspect, decode};

}  // namespace impasto

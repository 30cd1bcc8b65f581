#include "core/error.hpp"
#include "media/codecs.hpp"
#include "media/png_writer.hpp"

namespace impasto {
namespace {

[[noreturn]] void refuse(std::string_view task) {
  fail(ErrorKind::unsupported, "this build of Impasto cannot {}; build it with -DIMPASTO_MEDIA=ON", task);
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the real one keeps them.
std::shared_ptr<const MediaSource> open_encoded(MediaKind, std::string, std::string name) { refuse("decode " + name); }

std::vector<float> convert_rate(std::span<const float>, int, int) { refuse("change the rate of a sound"); }

std::string encode_png(const Image&, std::span<const PngText>) { refuse("write a PNG file"); }

}  // namespace impasto

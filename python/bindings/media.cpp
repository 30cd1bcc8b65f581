#include "impasto/media.hpp"

#include <cstring>
#include <map>
#include <tuple>
#include <utility>

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "bindings.hpp"
#include "impasto/vision_cache.hpp"

namespace impasto::python {
namespace {

using Pixels = std::tuple<int, int, nb::bytes>;

template <typename Value>
std::vector<Value> values_of(const nb::bytes& bytes) {
  std::vector<Value> values(bytes.size() / sizeof(Value));
  std::memcpy(values.data(), bytes.data(), values.size() * sizeof(Value));
  return values;
}

Image to_image(const Pixels& pixels) {
  const auto& [width, height, rgb] = pixels;
  return {width, height, values_of<uint8_t>(rgb)};
}

Media from_frames(const std::vector<Pixels>& frames, double fps) {
  std::vector<Image> images;
  images.reserve(frames.size());
  for (const Pixels& frame : frames) images.push_back(to_image(frame));
  return Media::from_frames(std::move(images), fps);
}

Media from_arrays(MediaKind kind, const std::map<std::string, std::pair<std::vector<int64_t>, nb::bytes>>& given) {
  std::map<std::string, Array> arrays;
  for (const auto& [name, array] : given) arrays[name] = {array.first, values_of<float>(array.second)};
  return Media::from_arrays(kind, std::move(arrays));
}

}  // namespace

void bind_media(nb::module_& module) {
  nb::enum_<MediaKind>(module, "MediaKind")
      .value("image", MediaKind::image)
      .value("video", MediaKind::video)
      .value("audio", MediaKind::audio);

  nb::class_<Media>(module, "Media")
      .def_static(
          "open", [](MediaKind kind, const std::string& location) { return Media::open(kind, location); }, WithoutGil())
      .def_static(
          "from_bytes",
          [](MediaKind kind, const nb::bytes& bytes) { return Media::from_bytes(kind, {bytes.c_str(), bytes.size()}); })
      .def_static("from_image", [](const Pixels& pixels) { return Media::from_image(to_image(pixels)); })
      .def_static("from_frames", from_frames)
      .def_static("from_samples", [](const nb::bytes& samples,
                                     int rate) { return Media::from_samples(values_of<float>(samples), rate); })
      .def_static("from_arrays", from_arrays);

  nb::class_<VisionCache>(module, "VisionCache")
      .def(nb::init<int, uint64_t>())
      .def("clear", &VisionCache::clear)
      .def("statistics", [](const VisionCache& self) {
        const VisionCache::Statistics counts = self.statistics();
        return std::map<std::string, uint64_t>{
            {"entries", counts.entries}, {"bytes", counts.bytes}, {"hits", counts.hits}, {"misses", counts.misses}};
      });
}

}  // namespace impasto::python

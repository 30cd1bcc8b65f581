#include <utility>

#include <nanobind/stl/filesystem.h>

#include "bindings.hpp"
#include "impasto/image.hpp"

namespace impasto::python {
namespace {

using image::Pipeline;

/// Lets Ctrl-C end a picture within a step.
void check_signals() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

image::Request make_request(std::string_view fields, std::vector<Media> references, const ProgressFunction& progress,
                            NoticeCallback notice) {
  image::Request request{.references = std::move(references),
                         .progress = to_callback(progress),
                         .notice = std::move(notice),
                         .check = check_signals};
  image::set_fields(request, fields);
  return request;
}

}  // namespace

void bind_images(nb::module_& module) {
  module.attr("default_image_model") = image::kDefaultPipeline;
  module.def("check_image_output", image::check_output);

  nb::class_<image::Request>(module, "ImageRequest").def_static("make", make_request);
  nb::class_<image::Info>(module, "ImageModelInfo")
      .def_ro("family", &image::Info::family)
      .def_ro("variant", &image::Info::variant)
      .def_ro("can_edit", &image::Info::can_edit)
      .def_ro("steps", &image::Info::steps)
      .def_ro("guidance", &image::Info::guidance)
      .def_ro("device", &image::Info::device)
      .def_ro("weight_bytes", &image::Info::weight_bytes);
  nb::class_<image::Result>(module, "ImageResult")
      .def("to_json", [](const image::Result& self) { return self.to_json(); })
      .def("pixels", [](const image::Result& self) { return nb::bytes(self.image.rgb.data(), self.image.rgb.size()); })
      .def("to_png",
           [](const image::Result& self) {
             const std::string png = self.to_png();
             return nb::bytes(png.data(), png.size());
           })
      .def(
          "save",
          [](const image::Result& self, const std::filesystem::path& path) {
            image::save(self, path, image::IfPresent::replace);
          },
          WithoutGil());
  nb::class_<Pipeline>(module, "ImagePipeline")
      .def_static(
          "load",
          [](const LoadOptions& options, const image::Request& first) { return Pipeline::load(options, &first); },
          WithoutGil())
      .def("info", &Pipeline::info)
      .def("generate", &Pipeline::generate, WithoutGil());
}

}  // namespace impasto::python

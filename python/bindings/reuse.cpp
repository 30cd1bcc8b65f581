#include <memory>
#include <utility>

#include "bindings.hpp"
#include "impasto/drafter.hpp"
#include "impasto/prefix_cache.hpp"

namespace impasto::python {

void bind_reuse(nb::module_& module) {
  nb::class_<PrefixCacheOptions>(module, "PrefixCacheOptions")
      .def(nb::init<>())
      .def_rw("enabled", &PrefixCacheOptions::enabled)
      .def_rw("memory_bytes", &PrefixCacheOptions::memory_bytes)
      .def_rw("directory", &PrefixCacheOptions::directory)
      .def_rw("disk_bytes", &PrefixCacheOptions::disk_bytes);

  nb::class_<Held<PrefixCache>>(module, "PrefixCache")
      .def("__init__",
           [](Held<PrefixCache>* self, const PrefixCacheOptions& options) {
             new (self) Held<PrefixCache>(std::make_shared<PrefixCache>(options));
           })
      .def_static("of", [](const Model& model) { return new Held<PrefixCache>(PrefixCache::of(model)); })
      .def(
          "statistics", [](const Held<PrefixCache>& self) { return self.object->statistics().to_json(); }, WithoutGil())
      .def(
          "reset_statistics", [](const Held<PrefixCache>& self) { self.object->reset_statistics(); }, WithoutGil())
      .def(
          "clear", [](const Held<PrefixCache>& self) { self.object->clear(); }, WithoutGil())
      .def("flush", [](const Held<PrefixCache>& self) { self.object->flush(); }, WithoutGil());

  nb::class_<Held<Drafter>>(module, "Drafter")
      .def_static(
          "load",
          [](const Model& model, const LoadOptions& options, const std::string& kind) {
            return new Held<Drafter>(Drafter::load(model, options.source, kind));
          },
          WithoutGil());
}

}  // namespace impasto::python

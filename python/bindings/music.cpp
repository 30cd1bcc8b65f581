#include "impasto/music.hpp"

#include "bindings.hpp"

namespace impasto::python {
namespace {

using music::Planner;

void bind_requests(nb::module_& module) {
  nb::class_<music::Request>(module, "MusicRequest")
      .def("__init__",
           [](music::Request* self, std::string_view fields, const ProgressFunction& progress, NoticeCallback notice) {
             music::Request request{.progress = to_callback(progress), .notice = std::move(notice)};
             music::set_fields(request, fields);
             new (self) music::Request(std::move(request));
           });
  nb::class_<music::Metadata>(module, "Metadata")
      .def(nb::init<>())
      .def_rw("bpm", &music::Metadata::bpm)
      .def_rw("caption", &music::Metadata::caption)
      .def_rw("duration", &music::Metadata::duration)
      .def_rw("genres", &music::Metadata::genres)
      .def_rw("keyscale", &music::Metadata::keyscale)
      .def_rw("language", &music::Metadata::language)
      .def_rw("timesignature", &music::Metadata::timesignature);

  module.def("build_prompt", [](std::string_view mode, const music::Request& request) {
    return music::build_prompt(music::mode_named(mode), request);
  });
  module.def("build_codes_prompt", music::build_codes_prompt);
  module.def("build_negative_plan_prompt", music::build_negative_plan_prompt);
  module.def("build_negative_codes_prompt", music::build_negative_codes_prompt);
  module.def("parse_output", [](std::string_view text) { return music::parse_output(text).to_json(); });
}

}  // namespace

void bind_music(nb::module_& module) {
  bind_requests(module);
  module.attr("default_planner") = music::kDefaultPlanner;
  module.def("find_planners", music::find_planners);

  nb::class_<music::Song>(module, "Song")
      .def("to_json", &music::Song::to_json)
      .def("hand_over", [](const music::Song& self, std::string_view stage, const music::Request& request, int item) {
        self.throw_if_failed();
        return music::hand_over(music::audio_stage_named(stage), request, self, item);
      });
  nb::class_<Planner>(module, "Planner")
      .def_static(
          "load", [](const LoadOptions& load, bool offload_to_cpu) { return Planner::load({load, offload_to_cpu}); },
          WithoutGil())
      .def("generate", &Planner::generate, WithoutGil())
      .def("plan", &Planner::plan, WithoutGil())
      .def(
          "run",
          [](const Planner& self, std::string_view mode, const music::Request& request) {
            return self.run(music::mode_named(mode), request);
          },
          WithoutGil())
      .def("unload", &Planner::unload, WithoutGil())
      .def("reload", &Planner::reload, WithoutGil())
      .def("is_loaded", &Planner::is_loaded, WithoutGil());
}

}  // namespace impasto::python

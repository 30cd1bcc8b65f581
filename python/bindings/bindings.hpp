#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "impasto/types.hpp"

// impasto._core mirrors the C++ API; the package around it gives that a Python face. Whatever may wait for the model
// releases the GIL, because the thread that runs a pass may need it for a caller's function.

namespace impasto::python {

namespace nb = nanobind;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
using ProgressFunction = std::function<void(std::string_view task, uint64_t done, uint64_t total)>;

inline ProgressCallback to_callback(const ProgressFunction& function) {
  if (!function) return {};
  return [function](const Progress& progress) { function(progress.task, progress.done, progress.total); };
}

void bind_models(nb::module_& module);
void bind_constraints(nb::module_& module);
void bind_music(nb::module_& module);

}  // namespace impasto::python

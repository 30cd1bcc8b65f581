#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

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

/// A hold on something that may wait for its model as it is destroyed.
template <typename Object>
struct Held {
  explicit Held(std::shared_ptr<Object> shared) : object(std::move(shared)) {}
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() {
    const nb::gil_scoped_release release;
    object.reset();
  }

  std::shared_ptr<Object> object;
};

void bind_media(nb::module_& module);
void bind_reuse(nb::module_& module);
void bind_models(nb::module_& module);
void bind_constraints(nb::module_& module);
void bind_music(nb::module_& module);
void bind_images(nb::module_& module);

}  // namespace impasto::python

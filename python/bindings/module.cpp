#include "bindings.hpp"
#include "impasto/error.hpp"

namespace impasto::python {
namespace {

const char* class_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_argument: return "InvalidArgumentError";
    case ErrorKind::bad_checkpoint: return "BadCheckpointError";
    case ErrorKind::unsupported: return "UnsupportedError";
    case ErrorKind::not_found: return "NotFoundError";
    case ErrorKind::network: return "NetworkError";
    case ErrorKind::out_of_resources: return "OutOfResourcesError";
    case ErrorKind::device: return "DeviceError";
    case ErrorKind::internal: break;
  }
  return "Error";
}

void translate(const std::exception_ptr& failure, void* /*payload*/) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("impasto.errors").attr(class_of(error.kind()));
    PyErr_SetString(type.ptr(), error.what());
  }
}

}  // namespace
}  // namespace impasto::python

NB_MODULE(_core, module) {  // NOLINT
  namespace python = impasto::python;
  nanobind::register_exception_translator(python::translate);
  nanobind::set_leak_warnings(false);  // A model in a module's globals lives until the process ends.
  module.attr("version") = IMPASTO_VERSION;
  python::bind_media(module);
  python::bind_reuse(module);
  python::bind_models(module);
  python::bind_constraints(module);
  python::bind_music(module);
  python::bind_images(module);
}

#include <nanobind/ndarray.h>

#include "bindings.hpp"
#include "impasto/bitmask.hpp"
#include "impasto/error.hpp"

namespace impasto::python {
namespace {

using Array = nb::ndarray<>;
using ReadOnlyArray = nb::ndarray<nb::ro>;

ElementType type_of(nb::dlpack::dtype dtype) {
  const auto is = [&](nb::dlpack::dtype_code code, int bits) {
    return dtype.code == static_cast<uint8_t>(code) && dtype.bits == bits;
  };
  if (is(nb::dlpack::dtype_code::Int, 32)) return ElementType::int32;
  if (is(nb::dlpack::dtype_code::Float, 32)) return ElementType::float32;
  if (is(nb::dlpack::dtype_code::Float, 16)) return ElementType::float16;
  return is(nb::dlpack::dtype_code::Bfloat, 16) ? ElementType::bfloat16 : ElementType::other;
}

template <typename AnyArray>
ArrayView view_of(const AnyArray& array) {
  const bool is_on_gpu = array.device_type() == nb::device::cuda::value;
  if (!is_on_gpu && array.device_type() != nb::device::cpu::value &&
      array.device_type() != nb::device::cuda_host::value) {
    throw Error(ErrorKind::invalid_argument, "Invalid device: arrays must be on the host or on an NVIDIA GPU");
  }
  return {.data = const_cast<void*>(static_cast<const void*>(array.data())),
          .type = type_of(array.dtype()),
          .shape = {array.shape_ptr(), array.shape_ptr() + array.ndim()},
          .strides = {array.stride_ptr(), array.stride_ptr() + array.ndim()},
          .is_on_gpu = is_on_gpu};
}

Vocabulary spelled_by(const std::vector<nb::bytes>& spellings, std::vector<Token> end_tokens) {
  std::vector<std::string> texts;
  texts.reserve(spellings.size());
  for (const nb::bytes& spelling : spellings) texts.emplace_back(spelling.c_str(), spelling.size());
  return {texts, std::move(end_tokens)};
}

}  // namespace

void bind_constraints(nb::module_& module) {
  using namespace nb::literals;

  nb::class_<Constraint>(module, "Constraint")
      .def(
          "__init__",
          [](Constraint* self, std::string_view json) {
            GenerationOptions options;
            set_options(options, json);
            new (self) Constraint(options);
          },
          WithoutGil())
      .def("warnings", &Constraint::warnings)
      .def("accepts", &Constraint::accepts, WithoutGil());
  nb::class_<Vocabulary>(module, "Vocabulary")
      .def_static("spelled_by", spelled_by)
      .def_static(
          "of",
          [](const Processor& processor, std::vector<Token> end_tokens) {
            return Vocabulary(processor, std::move(end_tokens));
          },
          WithoutGil())
      .def("size", &Vocabulary::size);
  nb::class_<Index>(module, "Index").def(nb::init<const Constraint&, const Vocabulary&>(), WithoutGil());

  // A guide is for one thread at a time, and its calls take microseconds, so they keep the GIL.
  nb::class_<Guide>(module, "Guide", "One sequence's way through an index. A copy goes on by itself.")
      .def(nb::init<Index, int>(), "index"_a, "max_rollback"_a = 32)
      .def("get_tokens", &Guide::get_tokens)
      .def("advance", &Guide::advance, "token"_a)
      .def("rollback_state", &Guide::rollback_state, "count"_a)
      .def(
          "accepts_tokens",
          [](const Guide& self, const std::vector<Token>& tokens) { return self.accepts_tokens(tokens); }, "tokens"_a)
      .def("is_finished", &Guide::is_finished)
      .def("reset", &Guide::reset)
      .def("__copy__", [](const Guide& self) { return self; })
      .def("__deepcopy__", [](const Guide& self, nb::handle /*memo*/) { return self; });

  // A converted array would be a copy, and what is written to it lost.
  module.def(
      "fill_next_token_bitmask",
      [](const Guide& guide, const Array& mask) { fill_next_token_bitmask(guide, view_of(mask)); }, "guide"_a,
      "mask"_a.noconvert());
  module.def(
      "apply_token_bitmask",
      [](const Array& logits, const ReadOnlyArray& mask) { apply_token_bitmask(view_of(logits), view_of(mask)); },
      "logits"_a.noconvert(), "mask"_a.noconvert(), WithoutGil());
}

}  // namespace impasto::python

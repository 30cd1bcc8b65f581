// Every operation that reads a matrix, on every packed format, and views of matrices.

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/core.h>

#include "backend/cases/builders.hpp"

namespace impasto::test {
namespace {

struct Packing {
  const char* name;
  WeightFormat format;
  bool rounds_input = false;
  bool is_common = false;  ///< Published at large, so it has fast kernels, which get more shapes.

  /// Float scales are of the type that the case is run for.
  WeightFormat format_in(const Rig& rig) const {
    WeightFormat typed = format;
    if (format.has_float_scales()) typed.dtype = rig.stored();
    return typed;
  }
  /// The nearest width from `cols` up that its groups divide.
  int fit(int cols) const { return format.group == 0 ? cols : (cols + format.group - 1) / format.group * format.group; }
};

constexpr WeightFormat affine(int bits, int group) { return WeightFormat::affine(bits, group, DType::f32); }

constexpr std::array<Packing, 18> kPackings{{
    {"affine4g64", affine(4, 64), false, true},
    {"affine8g64", affine(8, 64), false, true},
    {"affine2g32", affine(2, 32)},
    {"affine3g64", affine(3, 64)},
    {"affine4g32", affine(4, 32)},
    {"affine4g128", affine(4, 128)},
    {"affine5g128", affine(5, 128)},
    {"affine6g64", affine(6, 64)},
    {"affine8g32", affine(8, 32)},
    {"affine8g128", affine(8, 128)},
    {"mxfp4", WeightFormat::mxfp4()},
    {"mxfp8", WeightFormat::mxfp8()},
    {"mxfp8_rounding", WeightFormat::mxfp8(), true},
    {"nvfp4", WeightFormat::nvfp4()},
    {"nvfp4_rounding", WeightFormat::nvfp4(), true},
    {"fp8", WeightFormat::fp8(DType::f32)},
    {"fp8_rounding", WeightFormat::fp8(DType::f32), true, true},
    {"fp8g128_rounding", WeightFormat::fp8(DType::f32, 128), true},
}};

constexpr LinearForm kHead{.norm = NormKind::rms};
constexpr LinearForm kProjection{.norm = NormKind::rms, .bias = true, .narrow_out = true};
constexpr LinearForm kResidual{.accumulate = true, .narrow_in = true};
constexpr LinearForm kGated{
    .norm = NormKind::rms, .activation = Activation::gelu_tanh, .gated = true, .narrow_out = true};
constexpr LinearForm kOdd{.norm = NormKind::layer, .bias = true, .activation = Activation::silu, .gated = true};

/// Adds the cases of one packing.
class PackedCases {
 public:
  PackedCases(std::vector<Case>& table, const Packing& packing) : table_(table), packing_(packing) {}

  void add(const std::string& name, const std::function<Program(Rig&)>& build, Use use, bool is_table = false) {
    table_.push_back({fmt::format("packed/{}/{}", packing_.name, name),
                      [build, packing = packing_, is_table](Rig& rig) {
                        rig.pack(packing.format_in(rig), {packing.rounds_input, is_table});
                        return build(rig);
                      },
                      use});
  }

  void linear(const LinearForm& form, int rows, int inputs, int outputs, Use use = Use::check,
              Placement placement = Placement::dense) {
    inputs = packing_.fit(inputs);
    const auto build = [=](Rig& rig) {
      rig.place(placement);
      return Program{.ops = {make_linear(rig, rows, rig.matrix(form.gated ? 2 * outputs : outputs, inputs), form)}};
    };
    add(fmt::format("linear/{}x{}to{}{}", rows, inputs, outputs, suffix_of(placement)), build, use);
  }

  void experts(ExpertsShape shape, Use use = Use::check) {
    shape.width = packing_.fit(shape.width);
    shape.inner = packing_.fit(shape.inner);
    add(
        fmt::format("experts/{}x{}_inner{}_{}of{}", shape.rows, shape.width, shape.inner, shape.chosen, shape.experts),
        [shape](Rig& rig) { return make_experts(rig, shape); }, use);
  }

  /// One matrix as an embedding, a head and the table of a mixture.
  void table(int rows, int entries, int cols) {
    const auto build = [=, width = packing_.fit(cols)](Rig& rig) {
      const Matrix* table = rig.matrix(entries, width);
      std::vector<int> ids = rig.random().integers(rows, -1, entries);
      ids.back() = entries - 1;
      return Program{
          .ops = {EmbedOp{table, rig.indices("ids", ids), 3, rig.output("embedded", DType::f32, rows, width)},
                  make_linear(rig, rows, table, kHead), make_mix(rig, rows, table)}};
    };
    add(fmt::format("table/{}x{}x{}", rows, entries, cols), build, Use::check, true);
  }

  void view(int rows) {
    const auto build = [=](Rig& rig) {
      const Matrix* whole = rig.matrix(2 * kViewRows + 37, 128);
      return Program{.ops = {make_linear(rig, rows, rig.view(whole, kViewRows, kViewRows), kHead),
                             make_linear(rig, rows, rig.view(whole, 2 * kViewRows, 37), kHead)}};
    };
    add(fmt::format("view/{}", rows), build, Use::check_once, true);
  }

 private:
  std::vector<Case>& table_;
  Packing packing_;
};

void add_cases_of(std::vector<Case>& table, const Packing& packing) {
  PackedCases cases(table, packing);
  cases.linear(kProjection, 1, 704, 40);
  cases.linear(kResidual, 2, 96, 67, Use::check, Placement::unaligned);
  cases.linear(kGated, 5, 256, 72);
  cases.linear(kOdd, 19, 48, 13, Use::check, Placement::sliced);
  cases.linear(kHead, 150, 192, 136, Use::check_once);
  cases.experts({1, 128, 64, 8, 2});
  cases.experts({.rows = 23, .width = 96, .inner = 48, .experts = 5, .chosen = 2, .unused = 1, .in_place = true});
  cases.table(3, 301, 192);
  cases.view(2);
  if (!packing.is_common) return;

  for (const int rows : {1, 8, 32, 256, 300}) {
    const int outputs = rows > 32 ? 1 : 2;
    cases.linear(kProjection, rows, 960, 136 * outputs, Use::check_once);
    cases.linear(kResidual, rows, 2112, 64 * outputs, Use::check_once);
    cases.linear(kGated, rows, 576, 64 * outputs, Use::check_once);
  }
  cases.linear(kHead, 2, 64, 5003, Use::check_once);
  cases.experts({.rows = 256, .width = 128, .inner = 64, .experts = 32, .chosen = 4, .unused = 11, .skewed = true},
                Use::check_once);
  cases.experts(
      {.rows = 40, .width = 256, .inner = 704, .experts = 3, .chosen = 2, .activation = Activation::gelu_tanh},
      Use::check_once);
  cases.table(40, 1100, 128);
  cases.view(40);
}

/// Inputs that fp8 holds exactly leave no room for rounding, so the product itself is held tightly.
Program exact_fp8_product(Rig& rig, int rows, int inputs, int outputs) {
  std::vector<float> values = rig.random().normals(static_cast<size_t>(rows) * inputs, 100);
  for (int row = 0; row < rows; ++row) {
    const std::span<float> members = std::span(values).subspan(static_cast<size_t>(row) * inputs, inputs);
    members[rig.random().below(inputs)] = 448;
    for (float& value : members) value = std::ldexp(e4m3_to_float(float_to_e4m3(value)), row % 5 - 9);
  }
  return {
      .ops = {LinearOp{.in = rig.input("in", rig.activation(), rows, values),
                       .weight = rig.matrix(outputs, inputs, WeightFormat::fp8(rig.stored()), {.rounds_input = true}),
                       .out = rig.output("out", DType::f32, rows, outputs)}}};
}

/// As per-module overrides make them, and ModelOpt's split experts, which each have a factor of their own.
void add_stacks(std::vector<Case>& table) {
  const auto part = [](int rows, WeightFormat format, int misalignment = 0, float factor = 1) {
    return MatrixPart{.rows = rows, .misalignment = misalignment, .format = format, .factor = factor};
  };
  const std::vector<MatrixPart> mixed{part(24, WeightFormat::affine(4, 64, DType::bf16), 1),
                                      part(7, WeightFormat::affine(6, 32, DType::f16), 2),
                                      {16, DType::bf16},
                                      part(33, WeightFormat::mxfp4(), 3)};
  const std::vector<MatrixPart> alike{part(40, WeightFormat::affine(4, 64, DType::bf16), 2),
                                      part(11, WeightFormat::affine(4, 64, DType::bf16)),
                                      part(29, WeightFormat::affine(4, 64, DType::bf16), 1)};
  for (const int rows : {1, 40}) {
    for (const bool is_mixed : {true, false}) {
      table.push_back({fmt::format("packed/stacked/{}/{}", is_mixed ? "mixed" : "alike", rows), [=](Rig& rig) {
                         const Matrix* weight = rig.matrix(is_mixed ? mixed : alike, 128, {});
                         return Program{.ops = {make_linear(rig, rows, weight, kProjection),
                                                make_linear(rig, rows, weight, kGated)}};
                       }});
    }
    table.push_back({fmt::format("packed/stacked/experts_with_factors/{}", rows), [=](Rig& rig) {
                       constexpr ExpertsShape kShape{0, 128, 64, 4, 2};
                       const auto stack = [&](int parts, int part_rows, int cols) {
                         std::vector<MatrixPart> split;
                         split.reserve(parts);
                         for (int i = 0; i < parts; ++i)
                           split.push_back(
                               part(part_rows, WeightFormat::nvfp4(), 0, 3e-4F * static_cast<float>(i + 1)));
                         return rig.matrix(split, cols, {});
                       };
                       ExpertsShape shape = kShape;
                       shape.rows = rows;
                       Program program = make_experts(rig, shape);
                       auto& op = std::get<ExpertsOp>(program.ops.front());
                       op.gate_up = stack(2 * shape.experts, shape.inner, shape.width);
                       op.down = stack(shape.experts, shape.width, shape.inner);
                       return program;
                     }});
  }
}

}  // namespace

void add_packed_cases(std::vector<Case>& table) {
  for (const Packing& packing : kPackings) add_cases_of(table, packing);
  add_stacks(table);
  for (const int rows : {1, 24, 256}) {
    table.push_back({fmt::format("packed/fp8_rounding/exact_input/{}", rows),
                     [rows](Rig& rig) { return exact_fp8_product(rig, rows, 2816, 128); }, Use::check_once});
    table.push_back({fmt::format("view/{}", rows), [rows](Rig& rig) {
                       const Matrix* whole = rig.matrix({{300, rig.stored()}, {kViewRows, DType::f32}}, 72);
                       return Program{.ops = {make_linear(rig, rows, rig.view(whole, kViewRows, 300), kHead)}};
                     }});
  }
}

}  // namespace impasto::test

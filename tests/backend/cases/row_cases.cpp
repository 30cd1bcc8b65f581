#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "backend/cases/builders.hpp"

namespace impasto::test {
namespace {

struct Shape {
  int rows;
  int cols;
  Placement placement = Placement::dense;
};

constexpr std::array<Shape, 8> kShapes{{{1, 1},
                                        {3, 7, Placement::unaligned},
                                        {1, 2048},
                                        {2, 6144},
                                        {17, 66},
                                        {4, 2816, Placement::sliced},
                                        {8, 960, Placement::unaligned},
                                        {300, 48}}};

Op embed(Rig& rig, Shape shape, const std::vector<MatrixPart>& parts, float scale) {
  const Matrix* table = parts.empty() ? rig.matrix(37, shape.cols) : rig.matrix(parts, shape.cols);
  std::vector<int> ids = rig.random().integers(shape.rows, -2, table->rows());
  ids.back() = std::array{table->rows() - 1, -1, 0}[rig.round()];
  return EmbedOp{table, rig.indices("ids", ids), scale, rig.output("out", DType::f32, shape.rows, shape.cols)};
}

Op copy_rows(Rig& rig, Shape shape, bool gathers, bool scatters) {
  const int more_rows = shape.rows + 5;
  CopyRowsOp op{.in = rig.input("in", DType::f32, gathers ? more_rows : shape.rows, shape.cols),
                .out = rig.updated("out", DType::f32, scatters ? more_rows : shape.rows, shape.cols)};
  if (gathers) op.from = rig.indices("from", rig.random().integers(shape.rows, -2, more_rows));
  if (scatters) {
    std::vector<int> to = rig.random().permutation(more_rows);
    to.resize(shape.rows);
    std::ranges::replace_if(to, [](int row) { return row % 5 == 4; }, -1);
    op.to = rig.indices("to", to);
  }
  return op;
}

enum class Target : uint8_t { wide, narrow, in, addend };

struct NormForm {
  const char* name;
  NormKind norm;
  Target target = Target::wide;
  bool addend = false;
  int scales = 0;
  float deviation = 2;
};

constexpr std::array<NormForm, 9> kNormForms{{
    {"rms", NormKind::rms},
    {"rms_tiny_values", NormKind::rms, Target::wide, false, 0, 0.003F},
    {"rms_huge_values", NormKind::rms, Target::narrow, false, 0, 1e5F},
    {"bare_in_place", NormKind::bare, Target::in},
    {"layer", NormKind::layer},
    {"layer_narrow_added", NormKind::layer, Target::narrow, true},
    {"rms_onto_addend_scaled", NormKind::rms, Target::addend, true, 1},
    {"add_in_place_row_scales", NormKind::none, Target::in, true, 3},
    {"convert", NormKind::none, Target::narrow},
}};

Op norm(Rig& rig, Shape shape, const NormForm& form) {
  const auto [rows, cols, placement] = shape;
  NormOp op{.in = rig.updated("in", DType::f32, rows, cols, form.deviation, form.deviation / 4),
            .norm = make_norm(rig, form.norm, cols)};
  if (form.addend) op.addend = rig.updated("addend", DType::f32, rows, cols);
  if (form.scales > 0) op.scales = rig.input("scales", DType::f32, 1, form.scales, 0.3F, 1.5F);
  if (form.scales > 1) op.scale_index = rig.indices("scale_index", rig.random().integers(rows, 0, form.scales));
  switch (form.target) {
    case Target::wide: op.out = rig.output("out", DType::f32, rows, cols); break;
    case Target::narrow: op.out = rig.output("out", rig.activation(), rows, cols); break;
    case Target::in: op.out = op.in; break;
    case Target::addend: op.out = op.addend; break;
  }
  return op;
}

Op combine(Rig& rig, Shape shape, Combination how, bool in_place) {
  const auto [rows, cols, placement] = shape;
  const float b_deviation = std::array{3.0F, 40.0F, how == Combination::capped_sum ? 0.0F : 0.1F}[rig.round()];
  const Tensor a = rig.updated("a", DType::f32, rows, cols);
  const Tensor b = rig.input("b", DType::f32, rows, how == Combination::gated_update ? 2 * cols : cols, b_deviation);
  return CombineOp{how, a, b, in_place ? a : rig.output("out", DType::f32, rows, cols)};
}

void add_shapes(std::vector<Case>& table, const std::string& name, const std::function<Op(Rig&, Shape)>& make) {
  for (const Shape& shape : kShapes) {
    table.push_back(
        {fmt::format("{}/{}x{}{}", name, shape.rows, shape.cols, suffix_of(shape.placement)), [=](Rig& rig) {
           rig.place(shape.placement);
           return Program{.ops = {make(rig, shape)}};
         }});
  }
}

}  // namespace

const char* suffix_of(Placement placement) {
  return std::array{"", "/sliced", "/unaligned"}[static_cast<size_t>(placement)];
}

Norm make_norm(Rig& rig, NormKind kind, int width) {
  if (kind == NormKind::none) return {};
  if (kind == NormKind::bare) return Norm::rms(1e-6F);
  const Tensor weight = rig.input("norm weight", DType::f32, 1, width, 0.25F, 1);
  if (kind == NormKind::rms) return Norm::rms(1e-5F, weight);
  return Norm::layer(1e-5F, weight, rig.input("norm bias", DType::f32, 1, width, 0.5F));
}

void add_row_cases(std::vector<Case>& table) {
  add_shapes(table, "embed/plain", [](Rig& rig, Shape shape) { return embed(rig, shape, {}, 1); });
  add_shapes(table, "embed/stacked_scaled", [](Rig& rig, Shape shape) {
    return embed(rig, shape, {{5, DType::bf16, 1}, {3, DType::f32, 2}, {9, DType::f16}}, 53.066F);
  });
  add_shapes(table, "copy_rows/gather", [](Rig& rig, Shape shape) { return copy_rows(rig, shape, true, false); });
  add_shapes(table, "copy_rows/scatter", [](Rig& rig, Shape shape) { return copy_rows(rig, shape, false, true); });
  add_shapes(table, "copy_rows/both", [](Rig& rig, Shape shape) { return copy_rows(rig, shape, true, true); });
  for (const NormForm& form : kNormForms) {
    add_shapes(table, fmt::format("norm/{}", form.name),
               [form](Rig& rig, Shape shape) { return norm(rig, shape, form); });
  }
  for (const Combination how : {Combination::product, Combination::gated_update, Combination::capped_sum}) {
    const char* name = std::array{"product", "gated_update", "capped_sum"}[static_cast<size_t>(how)];
    for (const bool in_place : {false, true}) {
      add_shapes(table, fmt::format("combine/{}{}", name, in_place ? "_in_place" : ""),
                 [=](Rig& rig, Shape shape) { return combine(rig, shape, how, in_place); });
    }
  }
}

}  // namespace impasto::test

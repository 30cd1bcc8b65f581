#include <array>
#include <cmath>

#include <fmt/core.h>

#include "backend/cases/builders.hpp"

namespace impasto::test {
namespace {

struct NamedForm {
  const char* name;
  LinearForm form;
};

constexpr NamedForm kPlain{"plain", {}};
constexpr NamedForm kHead{"rms", {.norm = NormKind::rms}};
constexpr NamedForm kProjection{"rms_bias_narrow", {.norm = NormKind::rms, .bias = true, .narrow_out = true}};
constexpr NamedForm kResidual{"accumulate", {.accumulate = true, .narrow_in = true}};
constexpr NamedForm kSwiGlu{"rms_gated_silu",
                            {.norm = NormKind::rms, .activation = Activation::silu, .gated = true, .narrow_out = true}};
constexpr NamedForm kBiasedGeGlu{"bias_gated_gelu", {.bias = true, .activation = Activation::gelu_tanh, .gated = true}};

constexpr std::array<NamedForm, 11> kForms{{
    kPlain,
    kHead,
    kProjection,
    kResidual,
    kSwiGlu,
    {"narrow", {.narrow_in = true, .narrow_out = true}},
    {"bare_bias_accumulate", {.norm = NormKind::bare, .bias = true, .accumulate = true}},
    {"layer_bias_gelu",
     {.norm = NormKind::layer, .bias = true, .activation = Activation::gelu_tanh, .narrow_out = true}},
    {"silu", {.activation = Activation::silu, .narrow_in = true}},
    kBiasedGeGlu,
    {"gated", {.gated = true, .narrow_in = true, .narrow_out = true}},
}};

struct Shape {
  int rows;
  int inputs;
  int outputs;
  Placement placement = Placement::dense;
};

std::string name_of(const Shape& shape) {
  return fmt::format("{}x{}to{}{}", shape.rows, shape.inputs, shape.outputs, suffix_of(shape.placement));
}

Case linear_case(const NamedForm& named, Shape shape) {
  return {fmt::format("linear/{}/{}", named.name, name_of(shape)), [shape, form = named.form](Rig& rig) {
            rig.place(shape.placement);
            const Matrix* weight = rig.matrix(form.gated ? 2 * shape.outputs : shape.outputs, shape.inputs);
            return Program{.ops = {make_linear(rig, shape.rows, weight, form)}};
          }};
}

/// Every form meets every row count, and the widths and placements take turns.
void add_small_products(std::vector<Case>& table) {
  constexpr std::array<std::array<int, 2>, 7> kWidths{
      {{48, 66}, {66, 48}, {7, 5}, {128, 64}, {576, 40}, {33, 131}, {256, 24}}};
  constexpr std::array kPlacements{Placement::dense, Placement::sliced, Placement::dense, Placement::unaligned};
  size_t turn = 0;
  for (const NamedForm& form : kForms) {
    for (const int rows : {1, 2, 3, 4, 8, 17, 32, 256, 300}) {
      const auto [inputs, outputs] = kWidths[turn % kWidths.size()];
      table.push_back(linear_case(form, {rows, inputs, outputs, kPlacements[turn++ % kPlacements.size()]}));
    }
    table.push_back(linear_case(form, {1, 960, 72}));
  }
  table.push_back(linear_case(kPlain, {1, 1, 1}));
}

void add_wide_products(std::vector<Case>& table) {
  for (const int rows : {1, 4, 32}) {
    table.push_back(linear_case(kProjection, {rows, 2048, 320}));
    table.push_back(linear_case(kResidual, {rows, 6144, 136}));
    table.push_back(linear_case(kSwiGlu, {rows, 2816, 132}));
  }
  table.push_back(linear_case(kResidual, {1, 2048, 2048}));
  table.push_back(linear_case(kSwiGlu, {1, 128, 6144}));
  table.push_back(linear_case(kHead, {2, 64, 20011}));
  table.push_back(linear_case(kProjection, {3, 576, 960}));
  table.push_back(linear_case(kResidual, {8, 960, 960, Placement::sliced}));
  table.push_back(linear_case(kHead, {17, 2816, 128, Placement::unaligned}));
  table.push_back(linear_case(kSwiGlu, {256, 576, 704}));
  table.push_back(linear_case(kResidual, {300, 2816, 200}));
}

/// A GPU cuts these into tiles of every height, and into more of them than it has processors.
void add_tiled_products(std::vector<Case>& table) {
  const auto add = [&](const NamedForm& form, const Shape& shape) {
    table.push_back(linear_case(form, shape));
    table.back().use = Use::check_once;
  };
  for (const int rows : {41, 64, 90, 128, 140}) add(kSwiGlu, {rows, 16, 8440});
  add(kSwiGlu, {250, 72, 8448});
  add(kProjection, {20, 24, 35000});
  add(kResidual, {24, 9000, 72, Placement::sliced});
  // Pairs of processors take these.
  add(kProjection, {520, 330, 264, Placement::sliced});
  add(kSwiGlu, {513, 12, 2820});
  add(kResidual, {513, 12, 70});
  add(kBiasedGeGlu, {513, 12, 130});
}

void add_stacked_products(std::vector<Case>& table) {
  struct Stack {
    const char* name;
    std::vector<MatrixPart> parts;
  };
  const std::array<Stack, 3> stacks{{
      {"mixed", {{13, DType::bf16, 1}, {6, DType::f32, 2}, {19, DType::f16, 3}}},
      {"halves", {{40, DType::bf16}, {40, DType::bf16, 2}}},
      {"odd_f32", {{1, DType::f32, 1}, {33, DType::f32, 4}}},
  }};
  for (const Stack& stack : stacks) {
    for (const NamedForm& named : {kProjection, kSwiGlu}) {
      for (const Shape shape : {Shape{1, 576, 0}, Shape{3, 66, 0}, Shape{40, 96, 0}}) {
        table.push_back({fmt::format("linear/{}/{}x{}/stacked_{}", named.name, shape.rows, shape.inputs, stack.name),
                         [=](Rig& rig) {
                           const Matrix* weight = rig.matrix(stack.parts, shape.inputs);
                           return Program{.ops = {make_linear(rig, shape.rows, weight, named.form)}};
                         }});
      }
    }
  }
}

void add_mixtures(std::vector<Case>& table) {
  for (const Shape shape :
       {Shape{1, 7, 5}, Shape{3, 1000, 66, Placement::unaligned}, Shape{17, 2048, 48, Placement::sliced},
        Shape{2, 20011, 32}, Shape{8, 100, 2816}, Shape{256, 1024, 192}}) {
    table.push_back({"mix/" + name_of(shape), [shape](Rig& rig) {
                       rig.place(shape.placement);
                       return Program{.ops = {make_mix(rig, shape.rows, rig.matrix(shape.inputs, shape.outputs))}};
                     }});
  }
  table.push_back({"mix/stacked", [](Rig& rig) {
                     const Matrix* parts = rig.matrix({{13, DType::bf16, 1}, {6, DType::f32, 2}, {19, DType::f16}}, 48);
                     return Program{.ops = {make_mix(rig, 4, parts)}};
                   }});
}

}  // namespace

LinearOp make_linear(Rig& rig, int rows, const Matrix* weight, const LinearForm& form) {
  const int outputs = form.gated ? weight->rows() / 2 : weight->rows();
  const float deviation = form.norm == NormKind::none ? 1 : 3;
  return {
      .in = rig.input("in", form.narrow_in ? rig.activation() : DType::f32, rows, weight->cols(), deviation,
                      deviation / 4),
      .norm = make_norm(rig, form.norm, weight->cols()),
      .weight = weight,
      .bias = form.bias ? rig.input("bias", DType::f32, 1, weight->rows()) : Tensor{},
      .activation = form.activation,
      .gated = form.gated,
      .accumulate = form.accumulate,
      .out = form.accumulate ? rig.updated("out", DType::f32, rows, outputs)
                             : rig.output("out", form.narrow_out ? rig.activation() : DType::f32, rows, outputs),
  };
}

MixOp make_mix(Rig& rig, int rows, const Matrix* table) {
  const float mean = 1 / std::sqrt(static_cast<float>(table->rows()));
  return {rig.input("shares", rig.activation(), rows, table->rows(), mean / 4, mean), table, 1.75F,
          rig.output("out", DType::f32, rows, table->cols())};
}

void add_product_cases(std::vector<Case>& table) {
  add_small_products(table);
  add_wide_products(table);
  add_tiled_products(table);
  add_stacked_products(table);
  add_mixtures(table);
}

}  // namespace impasto::test

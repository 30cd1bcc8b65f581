#include "backend/cases/media_cases.hpp"

#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include <fmt/core.h>

#include "backend/cases/builders.hpp"

namespace impasto::test {
namespace {

constexpr std::array kPlacements{Placement::dense, Placement::sliced, Placement::unaligned};

void add_case(std::vector<Case>& table, const std::string& name, Placement placement, std::function<Op(Rig&)> make,
              Use use = Use::check) {
  const auto build = [placement, make = std::move(make)](Rig& rig) {
    rig.place(placement);
    return Program{.ops = {make(rig)}};
  };
  table.push_back({name + suffix_of(placement), build, use});
}

Op gated_sum(Rig& rig, int rows, int cols) {
  const Tensor sum = rig.updated("sum", DType::f32, rows, cols);
  return MapOp{.in = rig.input("in", rig.activation(), rows, cols),
               .factor = rig.input("factor", DType::f32, 1, cols),
               .addend = sum,
               .out = sum};
}

Op clamped_in_place(Rig& rig, int rows, int cols) {
  const Tensor x = rig.updated("x", rig.activation(), rows, cols);
  return MapOp{.in = x,
               .factor = rig.input("factor", rig.activation(), rows, cols),
               .scale = -1.5F,
               .addend = rig.input("addend", DType::f32, 1, cols),
               .offset = 0.25F,
               .low = -1,
               .high = 2,
               .out = x};
}

void add_maps(std::vector<Case>& table) {
  for (const Placement placement : kPlacements) {
    for (const auto& shape : {std::pair{1, 3072}, std::pair{700, 3}, std::pair{9, 1048}}) {
      const std::string size = fmt::format("{}x{}", shape.first, shape.second);
      add_case(table, "map/gated_sum/" + size, placement,
               [shape](Rig& rig) { return gated_sum(rig, shape.first, shape.second); });
      add_case(table, "map/clamped/" + size, placement,
               [shape](Rig& rig) { return clamped_in_place(rig, shape.first, shape.second); });
    }
  }
  for (const Curve curve : {Curve::silu, Curve::gelu, Curve::gelu_tanh, Curve::sigmoid, Curve::relu, Curve::tanh}) {
    for (const Placement placement : {Placement::dense, Placement::unaligned}) {
      add_case(table, fmt::format("map/curve_{}", static_cast<int>(curve)), placement, [curve](Rig& rig) {
        const Tensor in = rig.input("in", DType::f32, 9, 72, rig.round() == 0 ? 60 : 2);
        return MapOp{.in = in, .curve = curve, .out = rig.output("out", DType::f32, in.rows, in.cols)};
      });
    }
  }
}

struct RotateShape {
  int rows;
  int heads;
  int size;
  int pair_distance;  ///< 0 for no rotation.
  NormKind norm;
  int out_size = 0;  ///< 0 for in place.
};

Op rotate(Rig& rig, const RotateShape& shape) {
  RotateOp op{.in = rig.updated("in", rig.activation(), shape.rows, shape.heads * shape.size),
              .heads = shape.heads,
              .norm = make_norm(rig, shape.norm, shape.size)};
  op.out = shape.out_size == 0 ? op.in : rig.output("out", rig.activation(), shape.rows, shape.heads * shape.out_size);
  if (shape.pair_distance == 0) return op;
  std::vector<float> cosines = rig.random().normals(static_cast<size_t>(shape.rows) * shape.size / 2, 3);
  std::vector<float> sines = cosines;
  for (float& angle : cosines) angle = std::cos(angle);
  for (float& angle : sines) angle = std::sin(angle);
  op.turns = {rig.input("cosines", DType::f32, shape.rows, cosines), rig.input("sines", DType::f32, shape.rows, sines),
              shape.pair_distance};
  return op;
}

constexpr std::array<RotateShape, 9> kRotateShapes{{{9, 11, 128, 1, NormKind::rms},
                                                    {5, 3, 256, 128, NormKind::rms},
                                                    {6, 16, 72, 18, NormKind::rms},
                                                    {7, 5, 80, 40, NormKind::none, 128},
                                                    {7, 5, 128, 0, NormKind::none, 72},
                                                    {3, 37, 8, 2, NormKind::bare},
                                                    {4, 3, 12, 3, NormKind::rms, 64},
                                                    {1, 2, 512, 1, NormKind::rms},
                                                    {2, 12, 64, 0, NormKind::bare}}};

struct ConvolveShape {
  int height;
  int width;
  int inputs;
  int outputs;
  Window window;
  bool accumulate = false;
  bool narrow = true;
};

Op convolve(Rig& rig, const ConvolveShape& shape) {
  const Window& window = shape.window;
  const auto side = [&](int in) { return ((window.upsamples ? 2 * in : in) + window.stride - 1) / window.stride; };
  const DType dtype = shape.narrow ? rig.activation() : DType::f32;
  const int rows = side(shape.height) * side(shape.width);
  return ConvolveOp{.in = rig.input("in", dtype, shape.height * shape.width, shape.inputs),
                    .in_width = shape.width,
                    .window = window,
                    .weight = rig.matrix(shape.outputs, window.size * window.size * shape.inputs),
                    .bias = shape.narrow ? rig.input("bias", DType::f32, 1, shape.outputs) : Tensor{},
                    .accumulate = shape.accumulate,
                    .out_width = side(shape.width),
                    .out = shape.accumulate ? rig.updated("out", dtype, rows, shape.outputs)
                                            : rig.output("out", dtype, rows, shape.outputs)};
}

constexpr std::array<ConvolveShape, 11> kConvolveShapes{{{1, 1, 8, 8},
                                                         {9, 7, 3, 16},
                                                         {19, 18, 32, 3},
                                                         {17, 18, 72, 136, {}, true},
                                                         {2, 70, 64, 24},
                                                         {3, 17, 24, 40, {.upsamples = true}},
                                                         {6, 5, 5, 7, {.upsamples = true}, true, false},
                                                         {10, 12, 16, 16, {.stride = 2, .padding = 0}},
                                                         {13, 16, 1, 32, {.stride = 2}, false, false},
                                                         {5, 21, 128, 64, {.size = 1, .padding = 0}},
                                                         {4, 6, 32, 32, {.size = 1, .padding = 0}, true, false}}};

struct GroupShape {
  int rows;
  int cols;
  int groups;
  float mean = 0;  ///< Such rows are f32, and are normed with no activation into others.
};

Op group_norm(Rig& rig, const GroupShape& shape) {
  const bool is_shifted = shape.mean != 0;
  const Tensor in =
      rig.updated("in", is_shifted ? DType::f32 : rig.activation(), shape.rows, shape.cols, 2, shape.mean);
  return GroupNormOp{.in = in,
                     .groups = shape.groups,
                     .norm = make_norm(rig, NormKind::layer, shape.cols),
                     .activation = is_shifted ? Activation::none : Activation::silu,
                     .out = is_shifted ? rig.output("out", DType::f32, shape.rows, shape.cols) : in};
}

constexpr std::array<GroupShape, 5> kGroupShapes{
    {{1, 8, 2}, {600, 96, 32}, {20, 512, 32}, {900, 6, 3, 1000}, {3, 2304, 1}}};

Op attend_locally(Rig& rig, int rows, int heads, int size, int span) {
  const int cols = heads * size;
  const DType dtype = span % 2 == 0 ? rig.activation() : DType::f32;
  return LocalAttentionOp{.q = rig.input("q", dtype, rows, cols, 2 / std::sqrt(static_cast<float>(size))),
                          .k = rig.input("k", dtype, rows, cols),
                          .v = rig.input("v", dtype, rows, cols),
                          .distances = rig.input("distances", DType::f32, span, cols),
                          .heads = heads,
                          .soft_cap = 4,
                          .out = rig.output("out", dtype, rows, cols)};
}

struct GroupsShape {
  int heads;
  int kv_heads;
  int size;
  std::vector<int> rows;
  int extra_keys = 0;  ///< In each group.
};

Program attend_in_groups(Rig& rig, const GroupsShape& shape) {
  KvLayout layout{.is_plain_groups = true};
  int keys = 0;
  for (const int rows : shape.rows) {
    layout.segments.push_back({static_cast<int>(layout.visible.size()), rows});
    layout.visible.insert(layout.visible.end(), rows, {keys, keys + rows + shape.extra_keys});
    keys += rows + shape.extra_keys;
  }
  layout.slots.resize(keys);
  std::iota(layout.slots.begin(), layout.slots.end(), 0);
  layout.pages =
      rig.pages((keys + kPageSlots - 1) / kPageSlots, page_layer_bytes(shape.kv_heads, shape.size, rig.cache()),
                [](const std::vector<void*>& /*pages*/) { return Program{}; });
  const auto queries = static_cast<int>(layout.visible.size());
  const float sharpness = rig.round() == 1 ? 6 : 1;  // Then some scores lie far above all before them.
  rig.place(Placement::sliced);
  const AttentionOp op{.q = rig.updated("q", rig.activation(), queries, shape.heads * shape.size, sharpness),
                       .k = rig.updated("k", rig.activation(), keys, shape.kv_heads * shape.size),
                       .v = rig.updated("v", rig.activation(), keys, shape.kv_heads * shape.size),
                       .heads = shape.heads,
                       .kv_heads = shape.kv_heads,
                       .head_size = shape.size,
                       .scale = 1 / std::sqrt(static_cast<float>(shape.size)),
                       .out = rig.output("out", rig.activation(), queries, shape.heads * shape.size)};
  return {.ops = {op}, .layouts = {layout}};
}

void add_groups(std::vector<Case>& table) {
  const auto add = [&](const char* name, const GroupsShape& shape, Use use = Use::check) {
    table.push_back({name, [shape](Rig& rig) { return attend_in_groups(rig, shape); }, use});
  };
  add("attention/groups/uneven", {2, 1, 128, {391, 3, 128}});
  add("attention/groups/more_keys", {1, 1, 256, {130}, 99});
  add("attention/groups/more_tiles_than_processors", {34, 2, 64, {129, 257}}, Use::check_once);
  add("klein/step/attention", {24, 24, 128, {4608}}, Use::timing);
}

/// As an image transformer does it: one operation writes the weight of the norm in the next.
Program modulated_product(Rig& rig, int rows, NormKind kind) {
  constexpr int kWidth = 192;
  const Tensor modulation = rig.updated("modulation", DType::f32, 1, 3 * kWidth, 0.3F);
  const Tensor weight = modulation.col_slice(0, kWidth);
  const Tensor x = rig.updated("x", DType::f32, rows, kWidth);
  const Norm norm = kind == NormKind::layer ? Norm::layer(1e-6F, weight, modulation.col_slice(kWidth, kWidth))
                                            : Norm::rms(1e-6F, weight);
  Program program;
  for (int layer = 0; layer < 2; ++layer) {
    const Tensor y = rig.output("y", rig.activation(), rows, kWidth);
    program.ops.emplace_back(MapOp{.in = weight, .offset = 0.5F, .out = weight});
    program.ops.emplace_back(LinearOp{.in = x, .norm = norm, .weight = rig.matrix(kWidth, kWidth), .out = y});
  }
  const Tensor last = std::get<LinearOp>(program.ops.back()).out;
  program.ops.emplace_back(
      MapOp{.in = last, .factor = modulation.col_slice(2 * kWidth, kWidth), .addend = x, .out = x});
  return program;
}

void add_timed(std::vector<Case>& table) {
  const auto add = [&](const char* name, std::function<Op(Rig&)> make) {
    add_case(table, name, Placement::dense, std::move(make), Use::timing);
  };
  add("klein/step/gated_sum", [](Rig& rig) { return gated_sum(rig, 4608, 3072); });
  add("klein/step/rotate", [](Rig& rig) { return rotate(rig, {4608, 24, 128, 1, NormKind::rms}); });
  add("klein/decode/convolve", [](Rig& rig) { return convolve(rig, {256, 256, 512, 512}); });
  add("klein/decode/group_norm", [](Rig& rig) { return group_norm(rig, {256 * 256, 512, 32}); });
}

}  // namespace

void add_media_cases(std::vector<Case>& table) {
  add_maps(table);
  add_groups(table);
  for (const Placement placement : kPlacements) {
    for (const RotateShape& shape : kRotateShapes) {
      add_case(table, fmt::format("rotate/{}x{}_by_{}", shape.heads, shape.size, shape.pair_distance), placement,
               [shape](Rig& rig) { return rotate(rig, shape); });
    }
    for (const ConvolveShape& shape : kConvolveShapes) {
      if (placement != Placement::dense && shape.inputs * shape.outputs > 3000) continue;
      add_case(table, fmt::format("convolve/{}x{}/{}_to_{}", shape.height, shape.width, shape.inputs, shape.outputs),
               placement, [shape](Rig& rig) { return convolve(rig, shape); });
    }
    for (const GroupShape& shape : kGroupShapes) {
      add_case(table, fmt::format("group_norm/{}x{}", shape.rows, shape.cols), placement,
               [shape](Rig& rig) { return group_norm(rig, shape); });
    }
    add_case(table, "local_attention/long", placement, [](Rig& rig) { return attend_locally(rig, 30, 3, 128, 12); });
    add_case(table, "local_attention/short", placement, [](Rig& rig) { return attend_locally(rig, 3, 2, 10, 5); });
  }
  for (const int rows : {2, 40}) {
    for (const NormKind kind : {NormKind::layer, NormKind::rms}) {
      table.push_back({fmt::format("map/before_norm_{}/{}", static_cast<int>(kind), rows),
                       [=](Rig& rig) { return modulated_product(rig, rows, kind); }, Use::check_chain});
    }
  }
  add_timed(table);
}

}  // namespace impasto::test

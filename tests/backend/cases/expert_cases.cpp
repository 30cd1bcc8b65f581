#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include <fmt/core.h>

#include "backend/cases/builders.hpp"

namespace impasto::test {
namespace {

struct RouteForm {
  const char* name;
  RouteOp settings;
  bool rank_bias = false;
  bool expert_scales = false;
  bool ties = false;
  bool nans = false;
};

constexpr std::array<RouteForm, 8> kRouteForms{{
    {"softmax", {}},
    {"softmax_unnormalized", {.renormalize = false, .scale = 2.5F}},
    {.name = "softmax_expert_scales", .expert_scales = true},
    {.name = "softmax_ties", .ties = true},
    {.name = "softmax_nans", .nans = true},
    {.name = "sigmoid_bias", .settings = {.sigmoid = true}, .rank_bias = true},
    {.name = "sigmoid_groups",
     .settings = {.sigmoid = true, .groups = 4, .kept_groups = 2, .scale = 2.5F},
     .rank_bias = true},
    {.name = "sigmoid_groups_nans", .settings = {.sigmoid = true, .groups = 4, .kept_groups = 3}, .nans = true},
}};

struct RouteShape {
  int rows;
  int experts;
  int chosen;
  Placement placement = Placement::dense;
};

Program route(Rig& rig, const RouteForm& form, const RouteShape& shape) {
  std::vector<float> logits = rig.random().normals(static_cast<size_t>(shape.rows) * shape.experts, 1.5F);
  if (form.ties) std::ranges::transform(logits, logits.begin(), [](float x) { return std::round(x); });
  if (form.nans) {
    std::fill_n(logits.begin(), shape.experts, std::numeric_limits<float>::quiet_NaN());
    logits.back() = logits.front();
  }
  RouteOp op = form.settings;
  rig.place(shape.placement);
  op.logits = rig.input("logits", DType::f32, shape.rows, logits);
  // The bias makes most ranks negative, so that an ineligible expert given a rank of zero would win.
  if (form.rank_bias) op.rank_bias = rig.input("rank_bias", DType::f32, 1, shape.experts, 0.2F, -1);
  if (form.expert_scales) op.expert_scales = rig.input("expert_scales", DType::f32, 1, shape.experts, 0.2F, 1);
  rig.place(Placement::dense);
  return {.ops = {make_route(rig, op, shape.chosen)}};
}

std::vector<int> choose_experts(RandomStream& random, const ExpertsShape& shape) {
  const std::vector<int> by_load = random.permutation(shape.experts);
  std::vector<int> ids;
  while (std::ssize(ids) < static_cast<ptrdiff_t>(shape.rows) * shape.chosen) {
    const double place = std::pow(random.unit(), shape.skewed ? 4 : 1);
    const int id = by_load[static_cast<size_t>(place * (shape.experts - shape.unused))];
    if (std::find(ids.end() - std::ssize(ids) % shape.chosen, ids.end(), id) == ids.end()) ids.push_back(id);
  }
  return ids;
}

void add(std::vector<Case>& table, std::string_view name, const ExpertsShape& shape) {
  table.push_back({fmt::format("experts/{}/{}x{}_inner{}_{}of{}{}", name, shape.rows, shape.width, shape.inner,
                               shape.chosen, shape.experts, suffix_of(shape.placement)),
                   [shape](Rig& rig) { return make_experts(rig, shape); }});
}

}  // namespace

RouteOp make_route(Rig& rig, RouteOp settings, int chosen) {
  settings.ids = rig.output("ids", DType::i32, settings.logits.rows, chosen);
  settings.weights = rig.output("weights", DType::f32, settings.logits.rows, chosen);
  return settings;
}

ExpertsOp make_experts_settings(Rig& rig, const ExpertsShape& shape) {
  return {.norm = make_norm(rig, shape.norm, shape.width),
          .experts = shape.experts,
          .gate_up = rig.matrix(shape.experts * 2 * shape.inner, shape.width),
          .down = rig.matrix(shape.experts * shape.width, shape.inner),
          .activation = shape.activation,
          .accumulate = shape.accumulate || shape.in_place};
}

Program make_experts(Rig& rig, const ExpertsShape& shape) {
  ExpertsOp op = make_experts_settings(rig, shape);
  op.ids = rig.indices("ids", choose_experts(rig.random(), shape), shape.rows);
  op.weights = rig.input("weights", DType::f32, shape.rows, shape.chosen, 0.1F, 0.4F);
  rig.place(shape.placement);
  op.out = op.in = rig.updated("in", DType::f32, shape.rows, shape.width, 1.5F);
  if (!shape.in_place) {
    op.out = shape.accumulate ? rig.updated("out", DType::f32, shape.rows, shape.width)
                              : rig.output("out", DType::f32, shape.rows, shape.width);
  }
  return {.ops = {op}};
}

void add_expert_cases(std::vector<Case>& table) {
  for (const RouteForm& form : kRouteForms) {
    for (const RouteShape shape :
         {RouteShape{1, 8, 2}, RouteShape{3, 60, 1, Placement::unaligned}, RouteShape{256, 128, 8},
          RouteShape{17, 256, 8, Placement::sliced}, RouteShape{5, kMostExperts, kMostChosenExperts}}) {
      table.push_back({fmt::format("route/{}/{}x{}of{}{}", form.name, shape.rows, shape.chosen, shape.experts,
                                   suffix_of(shape.placement)),
                       [=](Rig& rig) { return route(rig, form, shape); }});
    }
  }
  table.push_back({"route/all_chosen", [](Rig& rig) { return route(rig, kRouteForms[0], {4, 8, 8}); }});

  for (const int rows : {1, 3, 17, 256}) {
    add(table, "plain", {rows, 64, 32, 8, 2});
    add(table, "odd",
        {.rows = rows,
         .width = 66,
         .inner = 13,
         .experts = 5,
         .chosen = 3,
         .norm = NormKind::none,
         .accumulate = true,
         .placement = Placement::unaligned});
    add(table, "skewed_in_place",
        {.rows = rows,
         .width = 48,
         .inner = 32,
         .experts = 128,
         .chosen = 8,
         .unused = 44,
         .skewed = true,
         .activation = Activation::gelu_tanh,
         .in_place = true,
         .placement = Placement::sliced});
  }
  for (const int rows : {1, 256}) {
    add(table, "wide_inner",
        {.rows = rows,
         .width = 128,
         .inner = 704,
         .experts = 8,
         .chosen = 2,
         .unused = 1,
         .skewed = true,
         .activation = Activation::gelu_tanh});
    add(table, "many", {rows, 32, 32, 256, kMostChosenExperts});
  }
  add(table, "wide", {.rows = 32, .width = 2816, .inner = 64, .experts = 4, .chosen = 2, .norm = NormKind::bare});
  add(table, "many_tiles", {.rows = 150, .width = 264, .inner = 136, .experts = 48, .chosen = 4, .skewed = true});
  table.back().use = Use::check_once;
  add(table, "one_busy",
      {.rows = 300, .width = 64, .inner = 64, .experts = 8, .chosen = 1, .unused = 7, .norm = NormKind::layer});
}

}  // namespace impasto::test

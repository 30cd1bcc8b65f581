#include "models/feed_forward.hpp"

#include <vector>

#include "core/error.hpp"

namespace impasto {

Activation read_activation(const Config& config, std::string_view key, Activation fallback) {
  if (!config.has(key)) return fallback;
  const std::string name = config.text(key);
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return Activation::gelu_tanh;
  config.refuse(key, "Impasto has only silu and gelu_pytorch_tanh", ErrorKind::unsupported);
}

Mlp Mlp::load(const Weights& weights, int hidden, int inner, Activation activation, bool has_bias) {
  return {weights.linear({{"gate_proj", inner}, {"up_proj", inner}}, hidden, has_bias),
          weights.linear({{"down_proj", hidden}}, inner, has_bias), activation};
}

Tensor Mlp::expand(Pass& pass, Tensor x, const Norm& norm) const {
  const Tensor out = pass.activations(x.rows, down_proj.weight->cols());
  pass.add(LinearOp{.in = x,
                    .norm = norm,
                    .weight = gate_up_proj.weight,
                    .bias = gate_up_proj.bias,
                    .activation = activation,
                    .gated = true,
                    .out = out});
  return out;
}

Tensor Mlp::operator()(Pass& pass, Tensor x, const Norm& norm) const {
  return pass.linear(expand(pass, x, norm), {}, down_proj);
}

Experts Experts::load(const Weights& module, int count, int chosen, int hidden, int inner, Activation activation) {
  if (count > kMostExperts || chosen > std::min(count, kMostChosenExperts)) {
    fail(ErrorKind::unsupported, "config.json chooses {} of {} experts, but the limits are {} of {}", chosen, count,
         std::min(count, kMostChosenExperts), kMostExperts);
  }
  WeightStore& store = module.store();
  Experts experts{
      .count = count, .chosen = chosen, .barrier = store.expert_barrier(count, chosen), .activation = activation};
  const Weights weights = module / "experts";
  std::vector<Part> gate_up;
  std::vector<Part> down;
  if (weights.contains("0.gate_proj.weight")) {
    for (int expert = 0; expert < count; ++expert) {
      gate_up.push_back({(weights / expert).path("gate_proj.weight"), {inner}});
      gate_up.push_back({(weights / expert).path("up_proj.weight"), {inner}});
      down.push_back({(weights / expert).path("down_proj.weight"), {hidden}});
    }
  } else if (const Weights mlx = module.find({"switch_mlp.", "experts.switch_glu."}, "gate_proj.weight");
             mlx.contains("gate_proj.weight")) {
    for (int expert = 0; expert < count; ++expert) {
      gate_up.push_back({mlx.path("gate_proj.weight"), {count, inner}, expert});
      gate_up.push_back({mlx.path("up_proj.weight"), {count, inner}, expert});
    }
    down.push_back({mlx.path("down_proj.weight"), {count, hidden}});
  } else {
    const std::string suffix = weights.contains("gate_up_proj.weight") ? ".weight" : "";
    gate_up.push_back({weights.path("gate_up_proj") + suffix, {count, 2 * inner}});
    down.push_back({weights.path("down_proj") + suffix, {count, hidden}});
    // Qwen3-VL was published with each expert's matrices transposed. One of the two may be square, but never both.
    gate_up[0].transposed = down[0].transposed =
        store.shape(gate_up[0].name) == std::vector<int64_t>{count, hidden, int64_t{2} * inner} &&
        store.shape(down[0].name) == std::vector<int64_t>{count, inner, hidden};
  }
  experts.gate_up_proj = store.experts(gate_up, hidden, count);
  experts.down_proj = store.experts(down, inner, count);
  return experts;
}

Tensor Experts::operator()(Pass& pass, Tensor x, const Norm& router_norm, const Norm& norm, Tensor sum) const {
  pass.phase("router");
  RouteOp route = routing;
  if (barrier) route.rank_bias = barrier;
  route.logits = pass.linear(x, router_norm, router);
  route.ids = pass.lasting(DType::i32, x.rows, chosen);  // a profile counts the experts touched
  route.weights = pass.floats(x.rows, chosen);
  pass.add(route);

  pass.phase("experts");
  const Tensor out = sum ? sum : pass.floats(x.rows, x.cols);
  pass.add(ExpertsOp{.in = x,
                     .norm = norm,
                     .experts = count,
                     .gate_up = gate_up_proj,
                     .down = down_proj,
                     .activation = activation,
                     .ids = route.ids,
                     .weights = route.weights,
                     .accumulate = static_cast<bool>(sum),
                     .out = out});
  return out;
}

}  // namespace impasto

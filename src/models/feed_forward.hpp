#pragma once

#include <string_view>

#include "core/config.hpp"
#include "models/weights.hpp"

namespace impasto {

Activation read_activation(const Config& config, std::string_view key, Activation fallback);

/// down_proj(activation(gate_proj(x)) * up_proj(x)).
struct Mlp {
  Linear gate_up_proj;
  Linear down_proj;
  Activation activation = Activation::silu;

  static Mlp load(const Weights& weights, int hidden, int inner, Activation activation, bool has_bias = false);

  /// What down_proj takes, for the rows norm(x).
  Tensor expand(Pass& pass, Tensor x, const Norm& norm) const;
  Tensor operator()(Pass& pass, Tensor x, const Norm& norm) const;
};

/// A router, and the Mlps among which it chooses for each row.
struct Experts {
  int count = 0;
  int chosen = 0;
  Linear router;
  RouteOp routing;  ///< The family's rule; a pass fills in the tensors of its rows.
  Tensor barrier;   ///< For timing: replaces the rank bias, and puts some experts out of reach.
  const Matrix* gate_up_proj = nullptr;
  const Matrix* down_proj = nullptr;
  Activation activation = Activation::silu;

  /// Loads the experts of a module but not their router: from `experts` with one module each or stacked, or from MLX's
  /// `switch_mlp` or `experts.switch_glu`.
  static Experts load(const Weights& module, int count, int chosen, int hidden, int inner, Activation activation);

  /// The weighted sum of the chosen experts on norm(x), routed on router_norm(x). It is added to `sum` if that is
  /// given.
  Tensor operator()(Pass& pass, Tensor x, const Norm& router_norm, const Norm& norm, Tensor sum = {}) const;
};

}  // namespace impasto

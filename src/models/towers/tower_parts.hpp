#pragma once

#include <string_view>

#include "backend/media_ops.hpp"
#include "core/config.hpp"
#include "models/weights.hpp"

namespace impasto {

/// A tower's product. It stays in its stored format when the text model is quantized, as it does in mlx-vlm.
Linear tower_linear(const Weights& parent, std::string_view module, int outputs, int inputs, bool has_bias = true);

Norm load_layer_norm(const Weights& module, int size, float epsilon);

/// A size that is multiplied by others, such as the side of a patch.
int read_small_size(const Config& config, std::string_view key, int fallback);

Curve curve_of(Activation activation);

}  // namespace impasto

#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/quantization.hpp"
#include "checkpoint/weight_files.hpp"
#include "core/weight_format.hpp"

namespace impasto {

/// A matrix of a checkpoint, or a stack of them, in whichever format it was published.
struct StoredMatrix {
  WeightRows rows;
  std::vector<std::string> tensors;  ///< The names of all that make it up.
  std::vector<std::byte> scales;     ///< Scales that rows share in the file, written out for each. `rows` points here.
};

/// Finds the matrix whose unquantized tensor would have this name and shape, with fewer than 2^31 rows.
StoredMatrix read_matrix(const WeightFiles& files, const DeclaredQuantization& declared, const std::string& name,
                         std::vector<int64_t> shape);

/// Refuses a tensor whose shape is not the one that config.json implies.
void require_shape(const SafetensorsEntry& tensor, const std::vector<int64_t>& shape);

/// The tensor that holds the codes which `name` scales or offsets in MLX's layout, or else `name` itself.
std::string name_of_codes(const std::string& name);

/// Whether it is a calibrated scale of inputs, keys or values. Impasto scales each row of an input as it comes, and
/// does not quantize the cache.
bool is_calibration(std::string_view name);

/// "model.layers.0.mlp.up_proj" for "model.layers.0.mlp.up_proj.weight".
std::string module_of(std::string_view name);

}  // namespace impasto

#pragma once

#include <filesystem>
#include <string_view>

#include "core/config.hpp"

namespace impasto {

/// An adapter_config.json of PEFT's, MLX's or early mlx-vlm's.
class AdapterConfig {
 public:
  /// Refuses the methods and variants that would give other results than plain LoRA or DoRA.
  explicit AdapterConfig(const std::filesystem::path& path);

  bool is_peft() const { return is_peft_; }
  bool is_dora() const;
  /// Whether PEFT adapts a parameter of stacked experts whose name ends like this.
  bool targets_parameter(std::string_view ending) const;

  /// In PEFT's, for a module under the name that it has in the base model.
  int rank(std::string_view module) const;
  float scale(std::string_view module) const;

 private:
  Config config_;
  bool is_peft_;
};

}  // namespace impasto

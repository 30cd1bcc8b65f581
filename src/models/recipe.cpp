#include "models/recipe.hpp"

#include <algorithm>

namespace impasto {
namespace {

bool has_part(std::string_view name, std::string_view part) { return name.find(part) != std::string_view::npos; }

}  // namespace

bool Recipe::covers(std::string_view name, Role role) const {
  if (format.scheme != Scheme::fp8) return format.is_packed() && role != Role::exact;
  // As in published FP8 checkpoints: the products of the layers, and so neither embeddings nor a head.
  return role == Role::product && (has_part(name, "layers.") || has_part(name, "blocks."));
}

WeightFormat Recipe::format_for(std::string_view name, Role role, int cols, DType stored) const {
  if (format.scheme == Scheme::fp8) return WeightFormat::fp8(stored);
  const bool is_spared = role == Role::router || std::ranges::any_of(eight_bit_modules, [&](std::string_view module) {
                           return has_part(name, module);
                         });
  WeightFormat chosen = is_spared ? WeightFormat::affine(8, 64, stored) : format;
  if (chosen.scheme == Scheme::affine) {
    chosen.dtype = stored;
    while (cols % chosen.group != 0 && is_affine_group(chosen.group / 2)) chosen.group /= 2;
  }
  return cols % chosen.group == 0 ? chosen : WeightFormat::plain(stored);
}

}  // namespace impasto

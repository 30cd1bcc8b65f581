#pragma once

#include <string>

#include "impasto/result.hpp"

namespace impasto::cli {

/// The lines that follow a reply, in mlx-vlm's words where it has any.
std::string statistics(const GenerationResult& result);

}  // namespace impasto::cli

#pragma once

#include <span>

#include "impasto/model.hpp"

namespace impasto {

/// Model::score, with keys and values kept as the options say: max_kv_size, kv_bits and those that go with it.
/// It never uses the prefix cache.
void score(Engine& engine, std::span<const Token> tokens, int first, const GenerationOptions& options,
           const ScoreCallback& callback);

}  // namespace impasto

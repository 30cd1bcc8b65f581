#pragma once

#include <filesystem>

#include "impasto/music.hpp"

namespace impasto::test {

inline constexpr int kPlannerContext = 2048;

/// Writes the config of a tiny Qwen3, and a tokenizer of the 256 bytes, the planner's markers and `codes` code tokens.
void write_tiny_planner(const std::filesystem::path& folder, int codes = 65535);

/// For random weights in that shape.
music::PlannerOptions tiny_planner_options();

/// One that all tests share.
const music::Planner& tiny_planner();

}  // namespace impasto::test

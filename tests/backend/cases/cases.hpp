#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "backend/cases/rig.hpp"

namespace impasto::test {

enum class Use : uint8_t {
  check,
  check_once,   ///< Slow, and the same for every type, so it is checked with bf16 alone.
  check_chain,  ///< Its operations read each other's results.
  timing,       ///< Full size: too large for the reference.
};

struct Case {
  std::string name;  ///< "family/details". The family of a timing case is its model.
  std::function<Program(Rig&)> build;
  Use use = Use::check;
  int untimed_ops = 0;  ///< Leading operations that only restore what the others overwrite.
};

/// The one table that both tests and times every back end.
const std::vector<Case>& all_cases();

/// Runs a case for kRounds rounds, with matrices stored as `stored`, and describes its first wrong round.
/// Empty when the back end agrees with the reference.
std::string check_case(Backend& backend, DType stored, const Case& test_case);

/// Checks every case whose name starts with `prefix`, and describes all that fail. The environment variable
/// IMPASTO_CASE narrows them to the names that contain it, and prints each name before its case runs.
std::string check_cases(Backend& backend, DType stored, std::string_view prefix = {});

}  // namespace impasto::test

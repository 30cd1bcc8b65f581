#include "backend/cases/cases.hpp"

#include <cstdio>
#include <cstdlib>

#include <fmt/core.h>

#include "backend/cases/builders.hpp"
#include "backend/cases/media_cases.hpp"
#include "backend/reference/reference.hpp"
#include "impasto/error.hpp"

namespace impasto::test {
namespace {

uint64_t seed_of(std::string_view name) {
  uint64_t seed = 0;
  for (const char letter : name) seed = seed * 131 + static_cast<uint8_t>(letter);
  return seed;
}

}  // namespace

const std::vector<Case>& all_cases() {
  static const std::vector<Case> cases = [] {
    std::vector<Case> table;
    for (const auto add :
         {add_row_cases, add_product_cases, add_attention_cases, add_kv_cases, add_expert_cases, add_sampling_cases,
          add_program_cases, add_packed_cases, add_media_cases, add_timing_cases}) {
      add(table);
    }
    return table;
  }();
  return cases;
}

std::string check_case(Backend& backend, DType stored, const Case& test_case) {
  Reference reference(backend.activation_dtype(), backend.cache_dtype());
  if (test_case.use == Use::check_chain) reference.expect_chains();
  Rig rig(backend, stored, &reference, seed_of(test_case.name));
  for (int round = 0; round < kRounds; ++round) {
    std::string faults;
    try {
      rig.start_round(round);
      faults = rig.run(test_case.build(rig));
    } catch (const Error& error) {
      faults = fmt::format("  threw: {}\n", error.what());
    }
    if (!faults.empty()) return fmt::format("{}, run {} of {}:\n{}", test_case.name, round + 1, kRounds, faults);
  }
  return {};
}

std::string check_cases(Backend& backend, DType stored, std::string_view prefix) {
  constexpr size_t kMostDetail = 4000;
  const char* wanted = std::getenv("IMPASTO_CASE");
  std::string details;
  std::string others;
  int matches = 0;
  for (const Case& each : all_cases()) {
    if (each.use == Use::timing || !each.name.starts_with(prefix)) continue;
    ++matches;
    if (each.use == Use::check_once && stored != DType::bf16) continue;
    if (wanted != nullptr) {
      if (each.name.find(wanted) == std::string::npos) continue;
      fmt::print(stderr, "{}\n", each.name);
    }
    const std::string faults = check_case(backend, stored, each);
    if (details.size() < kMostDetail) {
      details += faults;
    } else if (!faults.empty()) {
      others += fmt::format("also {}\n", faults.substr(0, faults.find(":\n")));
    }
  }
  return matches > 0 ? details + others : fmt::format("no case starts with {}", prefix);
}

}  // namespace impasto::test

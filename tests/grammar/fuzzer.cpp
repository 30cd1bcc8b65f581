// A libFuzzer target, built once for each constraint language. tests/grammar/seeds holds its first inputs.

#include <cstddef>
#include <cstdint>

#include "grammar/exercise.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using impasto::grammar::Language;
  impasto::grammar::exercise(Language::IMPASTO_FUZZED_LANGUAGE, {reinterpret_cast<const char*>(data), size}, 2);
  return 0;
}

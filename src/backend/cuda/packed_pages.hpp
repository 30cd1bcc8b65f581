#pragma once

#include <cstddef>

#include "backend/kv_layout.hpp"

// In a packed page a layer is [head][run], and a run holds all that a warp needs for one step: the codes of its keys,
// those of its values, and then the factors of each. Codes are one stream of bits for each slot. Factors are
// [group][scale or bias][slot], or one length for each slot.

namespace impasto::cuda {

inline constexpr int kRunSlots = 16;

/// What class TurboQuant has of the same names, on the device. All are null in the uniform scheme.
struct TurboQuantTables {
  const float* levels = nullptr;
  const float* midpoints = nullptr;
  const float* rotation = nullptr;
};

/// The keys or the values of a run.
struct PackedSide {
  int bits = 0;
  int words = 0;  ///< Of each slot's codes.
  int codes = 0;  ///< In bytes from the start of the run, as is `factors`.
  int factors = 0;
  TurboQuantTables tables;

  constexpr bool is_turboquant() const { return tables.levels != nullptr; }
};

constexpr int packed_run_bytes(const KvFormat& format, int head_size, DType cache_dtype) {
  return kRunSlots * static_cast<int>(format.head_bytes(head_size, cache_dtype));
}

/// What kernels need to know of packed pages.
struct PackedPages {
  PackedSide keys;
  PackedSide values;
  int group = 0;  ///< For TurboQuant, the whole head.
  DType factor_dtype = DType::f16;
  int run_bytes = 0;

  /// Without the tables.
  static constexpr PackedPages of(const KvFormat& format, int head_size, DType cache_dtype) {
    PackedPages pages{.keys = {format.key_bits, KvFormat::code_words(head_size, format.key_bits)},
                      .values = {format.value_bits, KvFormat::code_words(head_size, format.value_bits)},
                      .group = format.scheme == KvScheme::uniform ? format.group : head_size,
                      .factor_dtype = format.factor_dtype(cache_dtype),
                      .run_bytes = packed_run_bytes(format, head_size, cache_dtype)};
    constexpr int kBytesPerWord = 4 * kRunSlots;
    pages.values.codes = pages.keys.words * kBytesPerWord;
    pages.keys.factors = pages.values.codes + pages.values.words * kBytesPerWord;
    pages.values.factors = (pages.keys.factors + pages.run_bytes) / 2;
    return pages;
  }
};

}  // namespace impasto::cuda

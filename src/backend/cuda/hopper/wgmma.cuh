#pragma once

#include <cuda_fp8.h>

#include "backend/cuda/hopper/barrier.cuh"
#include "backend/cuda/hopper/tensor_map.hpp"

// Warpgroup products: sums[64 x N] (+)= a[64 x K] b[N x K]^T, where K is 32 bytes. They run in the background:
//
//   begin_products(); Wgmma<T, N>::multiply(...); ...; commit_products(); await_products<0>(); pin(sums);
//
// Warp w has rows 16 w to 16 w + 15. With l the lane, sums[4 j + 2 h + i] is of row l / 4 + 8 h of those, and of column
// 8 j + 2 (l % 4) + i. An `a` in registers is laid out as for multiply_add().

namespace impasto::cuda {

using e4m3 = __nv_fp8_e4m3;

inline constexpr int kWgmmaRows = 64;
inline constexpr int kWgmmaDepthBytes = 32;

/// An operand in shared memory, made of swizzled tiles with rows of kTileRowBytes.
struct Operand {
  uint64_t descriptor;

  /// A row of the tile is a row of `a` or `b`. The next K starts kWgmmaDepthBytes further.
  __device__ static Operand of_rows(uint32_t address) { return of_columns(address, kPackBytes); }

  /// For a transposed `b`: a row of the tile is one k of 64 rows of `b`, and the tile of the next 64 is `tile_bytes`
  /// further. The next K starts 16 rows further.
  __device__ static Operand of_columns(uint32_t address, uint32_t tile_bytes) {
    constexpr uint64_t kSwizzled = uint64_t{1} << 62;
    return {kSwizzled | uint64_t{kTileAlignment / 16} << 32 | (tile_bytes / 16) << 16 | (address & 0x3FFFF) / 16};
  }

  __device__ Operand operator+(uint32_t bytes) const { return {descriptor + bytes / 16}; }
};

/// Needed before the first product, and after any other access to its registers.
__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most this many of the latest commits are still under way.
template <int kPending>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving any use of the sums across this point.
template <int kCount>
__device__ void pin(float (&sums)[kCount]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

/// multiply<kTransposed = false>(sums, a, b, accumulate). For bf16 and f16, `a` may also be a uint4 of registers and
/// `b` may be transposed.
template <typename T, int kCols>
struct Wgmma;

// An instruction names each register of its sums, so each N needs its own text. The other operands follow the sums.
// clang-format off
#define IMPASTO_SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define IMPASTO_SUMS_8(i) IMPASTO_SUMS_4(i), IMPASTO_SUMS_4((i) + 4)
#define IMPASTO_SUMS_16(i) IMPASTO_SUMS_8(i), IMPASTO_SUMS_8((i) + 8)
#define IMPASTO_SUMS_32(i) IMPASTO_SUMS_16(i), IMPASTO_SUMS_16((i) + 16)

#define IMPASTO_NAMES_N8 "%0,%1,%2,%3"
#define IMPASTO_NAMES_N16 IMPASTO_NAMES_N8 ",%4,%5,%6,%7"
#define IMPASTO_NAMES_N32 IMPASTO_NAMES_N16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define IMPASTO_NAMES_N48 IMPASTO_NAMES_N32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define IMPASTO_NAMES_N64 IMPASTO_NAMES_N48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define IMPASTO_NAMES_N80 IMPASTO_NAMES_N64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define IMPASTO_NAMES_N96 IMPASTO_NAMES_N80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define IMPASTO_NAMES_N128 IMPASTO_NAMES_N96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define IMPASTO_NAMES_N144 IMPASTO_NAMES_N128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define IMPASTO_NAMES_N192 IMPASTO_NAMES_N144 ",%72,%73,%74,%75,%76,%77,%78,%79" \
  ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define IMPASTO_NAMES_N256 IMPASTO_NAMES_N192 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"

#define IMPASTO_SUMS_N8 IMPASTO_SUMS_4(0)
#define IMPASTO_SUMS_N16 IMPASTO_SUMS_N8, IMPASTO_SUMS_4(4)
#define IMPASTO_SUMS_N32 IMPASTO_SUMS_N16, IMPASTO_SUMS_8(8)
#define IMPASTO_SUMS_N48 IMPASTO_SUMS_N32, IMPASTO_SUMS_8(16)
#define IMPASTO_SUMS_N64 IMPASTO_SUMS_N48, IMPASTO_SUMS_8(24)
#define IMPASTO_SUMS_N80 IMPASTO_SUMS_N64, IMPASTO_SUMS_8(32)
#define IMPASTO_SUMS_N96 IMPASTO_SUMS_N80, IMPASTO_SUMS_8(40)
#define IMPASTO_SUMS_N128 IMPASTO_SUMS_N96, IMPASTO_SUMS_16(48)
#define IMPASTO_SUMS_N144 IMPASTO_SUMS_N128, IMPASTO_SUMS_8(64)
#define IMPASTO_SUMS_N192 IMPASTO_SUMS_N128, IMPASTO_SUMS_32(64)
#define IMPASTO_SUMS_N256 IMPASTO_SUMS_N192, IMPASTO_SUMS_32(96)

#define IMPASTO_WGMMA(N, TYPES, ACCUMULATE, OPERANDS, ...)                                                     \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #ACCUMULATE ", 0; wgmma.mma_async.sync.aligned.m64n" #N TYPES \
               " {" IMPASTO_NAMES_N##N "}, " OPERANDS "; }"                                                     \
               : IMPASTO_SUMS_N##N : "r"(static_cast<int>(accumulate)), "l"(b.descriptor), __VA_ARGS__)

#define IMPASTO_WGMMA_16_BITS(T, N, ACCUMULATE, B, TRANSPOSED, A0, A1, A2, A3)                            \
  template <>                                                                                             \
  struct Wgmma<T, N> {                                                                                    \
    template <bool kTransposed = false>                                                                   \
    __device__ static void multiply(float (&sums)[N / 2], Operand a, Operand b, bool accumulate) {        \
      IMPASTO_WGMMA(N, "k16.f32." #T "." #T, ACCUMULATE, "%" #A0 ", %" #B ", p, 1, 1, 0, %" #TRANSPOSED,  \
                    "n"(int{kTransposed}), "l"(a.descriptor));                                            \
    }                                                                                                     \
    template <bool kTransposed = false>                                                                   \
    __device__ static void multiply(float (&sums)[N / 2], uint4 a, Operand b, bool accumulate) {          \
      IMPASTO_WGMMA(N, "k16.f32." #T "." #T, ACCUMULATE,                                                  \
                    "{%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B ", p, 1, 1, %" #TRANSPOSED,          \
                    "n"(int{kTransposed}), "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w));                       \
    }                                                                                                     \
  };

#define IMPASTO_WGMMA_COLS(N, ACCUMULATE, B, NEXT, ...)                                                         \
  IMPASTO_WGMMA_16_BITS(bf16, N, ACCUMULATE, B, NEXT, __VA_ARGS__)                                              \
  IMPASTO_WGMMA_16_BITS(f16, N, ACCUMULATE, B, NEXT, __VA_ARGS__)                                               \
  template <>                                                                                                   \
  struct Wgmma<e4m3, N> {                                                                                       \
    __device__ static void multiply(float (&sums)[N / 2], Operand a, Operand b, bool accumulate) {              \
      IMPASTO_WGMMA(N, "k32.f32.e4m3.e4m3", ACCUMULATE, "%" #NEXT ", %" #B ", p, 1, 1", "l"(a.descriptor));     \
    }                                                                                                           \
  };

IMPASTO_WGMMA_COLS(8, 4, 5, 6, 7, 8, 9, 10)
IMPASTO_WGMMA_COLS(16, 8, 9, 10, 11, 12, 13, 14)
IMPASTO_WGMMA_COLS(32, 16, 17, 18, 19, 20, 21, 22)
IMPASTO_WGMMA_COLS(48, 24, 25, 26, 27, 28, 29, 30)
IMPASTO_WGMMA_COLS(64, 32, 33, 34, 35, 36, 37, 38)
IMPASTO_WGMMA_COLS(80, 40, 41, 42, 43, 44, 45, 46)
IMPASTO_WGMMA_COLS(96, 48, 49, 50, 51, 52, 53, 54)
IMPASTO_WGMMA_COLS(128, 64, 65, 66, 67, 68, 69, 70)
IMPASTO_WGMMA_COLS(144, 72, 73, 74, 75, 76, 77, 78)
IMPASTO_WGMMA_COLS(192, 96, 97, 98, 99, 100, 101, 102)
IMPASTO_WGMMA_COLS(256, 128, 129, 130, 131, 132, 133, 134)
// clang-format on

}  // namespace impasto::cuda

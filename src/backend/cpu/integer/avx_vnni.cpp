#ifdef __x86_64__
#include "backend/cpu/integer/prelude.hpp"

HWY_PUSH_ATTRIBUTES("avx2,fma,f16c,bmi2,avxvnni")
#include "backend/cpu/integer/products.hpp"
#include "backend/cpu/integer/vectors256.hpp"

namespace impasto::cpu {
namespace {

struct AvxVnni : Vectors256 {
  static constexpr bool kHasShortSums = false;

  static HWY_INLINE Ints add_quads(Ints sums, Ints codes, Ints x) {
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes), "x"(x));
    return sums;
  }
};

}  // namespace

const IntegerKernels kAvxVnniKernels = {round_row_fully, multiply_in_16_registers<AvxVnni>};

}  // namespace impasto::cpu
HWY_POP_ATTRIBUTES
#endif

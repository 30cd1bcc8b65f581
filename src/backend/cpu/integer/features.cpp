#include "backend/cpu/integer/kernels.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

// Callers have already learnt from Highway that the system saves the vector registers.

namespace impasto::cpu {
namespace {

struct Features {
  explicit Features(unsigned subleaf) { __get_cpuid_count(7, subleaf, &eax, &ebx, &ecx, &edx); }

  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

bool has_bits(unsigned word, unsigned bits) { return (word & bits) == bits; }

}  // namespace

bool has_avx_vnni() { return Features(0).eax >= 1 && has_bits(Features(1).eax, 1U << 4); }

bool has_avx512_vnni() { return has_bits(Features(0).ecx, 1U << 11); }

bool enable_amx() {
#ifdef __linux__
  constexpr unsigned kTilesAndBytes = 3U << 24;
  constexpr unsigned kTileState = 3U << 17;
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  unsigned saved_state = 0;
  asm volatile("xgetbv" : "=a"(saved_state) : "c"(0) : "edx");
  return has_bits(Features(0).edx, kTilesAndBytes) && has_bits(saved_state, kTileState) &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

}  // namespace impasto::cpu
#endif

#pragma once

// Arrays of vectors stay in registers only when the loops over them are unrolled.
#define IMPASTO_UNROLL _Pragma("GCC unroll 16")
#define IMPASTO_UNROLL_BY_4 _Pragma("GCC unroll 4")

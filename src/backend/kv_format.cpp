#include "backend/kv_format.hpp"

#include <cmath>

#include "core/error.hpp"
#include "core/weight_format.hpp"

namespace impasto {
namespace {

constexpr int kMostBits = 8;
/// A group is a whole number of the widest vectors.
constexpr int kGroupMultiple = 16;

}  // namespace

KvFormat KvFormat::from_options(std::optional<float> bits, std::string_view scheme, int group_size) {
  const bool names_turboquant = scheme == "turboquant";
  if (!names_turboquant && !scheme.empty() && scheme != "uniform") {
    fail(ErrorKind::invalid_argument, "kv_quant_scheme must be uniform or turboquant, not {}", quote(scheme));
  }
  if (!bits) {
    if (names_turboquant) fail(ErrorKind::invalid_argument, "kv_quant_scheme turboquant needs kv_bits, such as 3.5");
    return {};
  }
  if (*bits < 1 || *bits > kMostBits || std::floor(2 * *bits) != 2 * *bits) {
    fail(ErrorKind::invalid_argument, "kv_bits must be a multiple of 0.5 from 1 to {}, not {}", kMostBits, *bits);
  }
  const auto fewer = static_cast<int>(std::floor(*bits));
  const auto more = static_cast<int>(std::ceil(*bits));
  if (names_turboquant || fewer != more) return turboquant(fewer, more);

  if (!is_affine_bits(fewer)) {
    fail(ErrorKind::invalid_argument,
         "kv_bits must be 2, 3, 4, 5, 6 or 8 in the uniform scheme, not {}; kv_quant_scheme turboquant has the others",
         fewer);
  }
  if (group_size < kGroupMultiple || group_size % kGroupMultiple != 0) {
    fail(ErrorKind::invalid_argument, "kv_group_size must be a multiple of {}, such as 32 or 64, not {}",
         kGroupMultiple, group_size);
  }
  return uniform(fewer, group_size);
}

void KvFormat::check_head_size(int head_size) const {
  if (scheme != KvScheme::uniform || head_size % group == 0) return;
  if (head_size % kGroupMultiple != 0) {
    fail(ErrorKind::invalid_argument,
         "the uniform scheme cannot divide this model's heads of {} into groups; set kv_quant_scheme to turboquant",
         head_size);
  }
  fail(ErrorKind::invalid_argument, "kv_group_size is {}, but it must divide this model's head size of {}; try {}",
       group, head_size, head_size % (2 * kGroupMultiple) == 0 ? 2 * kGroupMultiple : kGroupMultiple);
}

std::string name_of(const KvFormat& format) {
  switch (format.scheme) {
    case KvScheme::uniform: return fmt::format("{}-bit in groups of {}", format.key_bits, format.group);
    case KvScheme::turboquant: return fmt::format("{:g}-bit TurboQuant", (format.key_bits + format.value_bits) / 2.0);
    case KvScheme::plain: break;
  }
  return "unquantized";
}

}  // namespace impasto

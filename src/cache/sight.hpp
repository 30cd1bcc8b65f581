#pragma once

#include <cstdint>

namespace impasto {

/// What row q of a medium's run of positions [b, e) sees, in a layer whose window starts at w for that row.
enum class Sight : uint8_t {
  causal,
  within_window,  ///< [w, e) in a layer with a window; the other layers stay causal.
  whole,          ///< [min(b, w), e) in every layer.
};

}  // namespace impasto

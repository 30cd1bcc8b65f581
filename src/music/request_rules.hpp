#pragma once

#include "impasto/music.hpp"

namespace impasto::music {

/// The request with plain line breaks, and with each name spelled as the planner spells it. Refuses a value that no
/// mode could take.
Request tidied(Request request);

/// Tidied, and fit for the mode.
Request checked(Mode mode, const Request& request);

}  // namespace impasto::music

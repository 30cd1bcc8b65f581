#pragma once

#include "impasto/processor.hpp"

namespace impasto {

/// Refuses a kind of medium that the model cannot take, without fetching its weights.
void refuse_media_early(const Source& source, MediaKind kind);

}  // namespace impasto

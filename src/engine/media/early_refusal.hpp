#pragma once

#include "impasto/processor.hpp"

namespace impasto {

/// Refuses media for a family that reads text alone. It fetches only the config, so that no weights come in vain.
void refuse_media_early(const Source& source, MediaKind kind);

}  // namespace impasto

#pragma once

#include <cstdint>

#include "text/bpe/piece.hpp"
#include "text/bpe/setting.hpp"

namespace impasto::bpe {

/// The step that cuts normalized text into words, which no token may cross.
Step read_pre_tokenizer(const Setting& setting);

/// Which pieces Metaspace starts with its mark.
enum class PrependScheme : uint8_t { always, first, never };

PrependScheme read_prepend_scheme(const Setting& metaspace);

}  // namespace impasto::bpe

#pragma once

#include <vector>

#include "impasto/types.hpp"
#include "text/bpe/setting.hpp"

namespace impasto::bpe {

/// The special tokens that go around every text.
struct Frame {
  std::vector<Token> before;
  std::vector<Token> after;
};

Frame read_post_processor(const Setting& setting, int vocabulary_size);

}  // namespace impasto::bpe

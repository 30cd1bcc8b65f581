#pragma once

#include <vector>

#include "backend/cases/cases.hpp"

namespace impasto::test {

/// Both the checked and the timed cases of media_ops.hpp.
void add_media_cases(std::vector<Case>& table);

}  // namespace impasto::test

#pragma once

#include <cstddef>

namespace impasto {

/// The memory this process could still take without swapping, within its control group's and its own limits.
size_t available_host_memory();

/// The most memory that this process has held resident.
size_t peak_host_memory();

}  // namespace impasto

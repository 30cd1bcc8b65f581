#pragma once

#include <filesystem>
#include <optional>

namespace impasto::cpu {

/// The physical cores that this process may run on, within its control group's quota. At least 1.
int usable_cores();

/// The tightest CPU quota on the process's control group and its parents, in cores and rounded up.
/// `root` is the folder that holds proc/ and sys/.
std::optional<int> core_quota(const std::filesystem::path& root);

}  // namespace impasto::cpu

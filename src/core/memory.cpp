#include "core/memory.hpp"

#include <algorithm>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>

#include <sys/resource.h>
#include <unistd.h>

namespace impasto {
namespace {

/// The number after `label` in a kernel statistics file, or the first one when there is no label.
std::optional<size_t> read_statistic(const char* path, std::string_view label = {}) {
  std::ifstream file(path);
  for (std::string word; !label.empty() && file >> word && word != label;) {
  }
  size_t value = 0;
  return file >> value ? std::optional(value) : std::nullopt;
}

size_t room_under(size_t limit, size_t used) { return limit - std::min(limit, used); }

}  // namespace

size_t available_host_memory() {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  size_t available = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * page;
  if (const auto kilobytes = read_statistic("/proc/meminfo", "MemAvailable:")) available = *kilobytes * 1024;
  if (const auto limit = read_statistic("/sys/fs/cgroup/memory.max")) {
    available =
        std::min(available, room_under(*limit, read_statistic("/sys/fs/cgroup/memory.stat", "anon").value_or(0)));
  }
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    available = std::min(available, room_under(limit.rlim_cur, read_statistic("/proc/self/statm").value_or(0) * page));
  }
  return available;
}

size_t peak_host_memory() {
  // getrusage also counts what the parent held when it started this process.
  if (const auto kilobytes = read_statistic("/proc/self/status", "VmHWM:")) return *kilobytes * 1024;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<size_t>(usage.ru_maxrss);  // bytes on macOS, the one supported system with no /proc
}

}  // namespace impasto

#include "backend/cpu/cores.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <set>
#include <string>
#include <thread>

#include <fmt/core.h>

#ifdef __linux__
#include <sched.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace impasto::cpu {
namespace {

namespace fs = std::filesystem;

/// The quota in one group's folder, under either version of control groups. They write no limit as "max" and -1.
std::optional<int> group_quota(const fs::path& folder) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::ceil(quota / period));
}

/// Hardware threads of one core share its arithmetic units, which one thread already keeps busy.
int allowed_cores() {
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    std::set<std::string> cores;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed) == 0) continue;
      std::string siblings = std::to_string(cpu);
      std::ifstream(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >> siblings;
      cores.insert(siblings);
    }
    return static_cast<int>(cores.size());
  }
#elif defined(__APPLE__)
  int cores = 0;
  if (size_t size = sizeof cores; sysctlbyname("hw.physicalcpu", &cores, &size, nullptr, 0) == 0) return cores;
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace

std::optional<int> core_quota(const fs::path& root) {
  std::optional<int> tightest;
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is "id:controllers:path", with no controllers in version 2.
  for (std::string id, controllers, path;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const auto quota = group_quota(root / "sys/fs/cgroup" / controllers / group)) {
        tightest = std::min(*quota, tightest.value_or(*quota));
      }
      if (group.empty()) break;
    }
  }
  return tightest;
}

int usable_cores() {
  const int cores = std::max(allowed_cores(), 1);
  return std::min(cores, core_quota("/").value_or(cores));
}

}  // namespace impasto::cpu

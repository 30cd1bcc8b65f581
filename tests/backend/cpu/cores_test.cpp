#include "backend/cpu/cores.hpp"

#include <thread>

#include <gtest/gtest.h>

#include "support/temporary_folder.hpp"

#ifdef __linux__
#include <sched.h>
#endif

namespace impasto::cpu {
namespace {

TEST(CoreQuota, IsTheTightestOnTheWayToTheRootRoundedUp) {
  const test::TemporaryFolder root;
  root.write("proc/self/cgroup", "0::/pods/pod/container\n");
  root.write("sys/fs/cgroup/pods/cpu.max", "800000 100000\n");
  root.write("sys/fs/cgroup/pods/pod/cpu.max", "250000 100000\n");
  root.write("sys/fs/cgroup/pods/pod/container/cpu.max", "max 100000\n");
  EXPECT_EQ(core_quota(root.path()), 3);
}

TEST(CoreQuota, ReadsVersionOneWhereTheContainerSeesItsGroupAsTheRoot) {
  const test::TemporaryFolder root;
  root.write("proc/self/cgroup", "5:memory:/docker/1f\n4:cpu,cpuacct:/docker/1f\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(core_quota(root.path()), 1);
}

TEST(CoreQuota, IsAbsentWithoutALimit) {
  const test::TemporaryFolder root;
  EXPECT_EQ(core_quota(root.path()), std::nullopt);
  root.write("proc/self/cgroup", "4:cpu:/\n0::/\n");
  root.write("sys/fs/cgroup/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(core_quota(root.path()), std::nullopt);
}

#ifdef __linux__
TEST(UsableCores, FollowAffinity) {
  std::thread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(usable_cores(), 1);
  }).join();
}
#endif

}  // namespace
}  // namespace impasto::cpu

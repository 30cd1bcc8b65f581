#include "backend/cpu/thread_pool.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <latch>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

namespace impasto::cpu {
namespace {

class ThreadPoolTest : public testing::TestWithParam<int> {
 protected:
  ThreadPool pool_{GetParam()};
};

TEST_P(ThreadPoolTest, RunsEveryTaskOnceInLoopAfterLoop) {
  for (int loop = 0; loop < 2000; ++loop) {
    const int count = loop * 37 % 101;
    std::vector<int> runs(count);
    pool_.for_each(count, [&](int index, int /*worker*/) { ++runs[index]; });
    ASSERT_EQ(std::ranges::count(runs, 1), count) << "loop " << loop;
  }
}

TEST_P(ThreadPoolTest, GivesEachThreadItsOwnWorkerNumber) {
  std::vector<std::thread::id> threads(GetParam());
  std::latch all_here(GetParam());
  pool_.for_each(GetParam(), [&](int /*index*/, int worker) {
    threads[worker] = std::this_thread::get_id();
    all_here.arrive_and_wait();
  });
  EXPECT_EQ(threads.front(), std::this_thread::get_id());
  EXPECT_EQ(std::ranges::count(threads, std::thread::id()), 0);
}

TEST_P(ThreadPoolTest, WakesThreadsThatFellAsleep) {
  constexpr auto kNap = std::chrono::milliseconds(10);
  for (int loop = 0; loop < 3; ++loop) {
    std::this_thread::sleep_for(kNap);
    std::latch all_here(GetParam());
    std::atomic<int> finished = 0;
    pool_.for_each(GetParam(), [&](int /*index*/, int worker) {
      all_here.arrive_and_wait();
      if (worker != 0) std::this_thread::sleep_for(kNap);  // so that the caller sleeps too
      ++finished;
    });
    EXPECT_EQ(finished, GetParam());
  }
}

INSTANTIATE_TEST_SUITE_P(, ThreadPoolTest, testing::Values(1, 2, 3, 16), testing::PrintToStringParamName());

TEST(ThreadPool, OthersTakeOverTheShareOfAStuckThread) {
  constexpr int kTasks = 90;
  ThreadPool pool(3);
  std::latch the_rest(kTasks - 1);
  std::vector<int> workers(kTasks);
  pool.for_each(kTasks, [&](int index, int worker) {
    workers[index] = worker;
    if (index == 0) {
      the_rest.wait();
    } else {
      the_rest.count_down();
    }
  });
  EXPECT_NE(workers[1], workers[0]);
}

}  // namespace
}  // namespace impasto::cpu

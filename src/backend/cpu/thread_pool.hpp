#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace impasto::cpu {

/// Runs loops of short tasks, about a microsecond apart.
///
/// Each thread starts on its own contiguous share of a loop, so that it reads memory in order, and then helps with the
/// others' shares. A loop ends when its tasks are done, not when every thread has shown up, so a thread that the system
/// keeps waiting holds nobody up unless it is in the middle of the loop.
class ThreadPool {
 public:
  /// `threads` counts the caller, which is worker 0.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(shares_.size()); }

  /// Calls task(index, worker) for each index below `count`, and waits. Tasks neither throw nor start loops.
  template <typename Task>
  void for_each(int count, const Task& task) {
    if (count <= 1 || workers_.empty()) {
      for (int index = 0; index < count; ++index) task(index, 0);
      return;
    }
    run(count,
        {&task, [](const void* erased, int index, int worker) { (*static_cast<const Task*>(erased))(index, worker); }});
  }

 private:
  /// Apart by two cache lines, which processors fetch in pairs.
  static constexpr size_t kApart = 128;

  struct Loop {
    const void* task = nullptr;
    void (*call)(const void* task, int index, int worker) = nullptr;
  };

  struct alignas(kApart) Share {
    std::atomic<int> unclaimed = 0;
    int end = 0;
  };

  /// Where threads wait for a change in some atomics: spinning at first, then yielding, and at last asleep.
  class Signal {
   public:
    template <typename Condition>
    void wait_until(const Condition& condition);
    void notify();

   private:
    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  void run(int count, Loop loop);
  void serve(int worker);
  void work(int worker);
  void stop();

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  Signal started_;
  Signal finished_;
  alignas(kApart) std::atomic<uint32_t> generation_ = 0;
  std::atomic<bool> stopping_ = false;
  Loop loop_;
  alignas(kApart) std::atomic<int> unfinished_ = 0;
};

}  // namespace impasto::cpu

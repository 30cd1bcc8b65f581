#include "backend/cpu/thread_pool.hpp"

#include <system_error>

#include "core/error.hpp"
#include "core/stopwatch.hpp"

namespace impasto::cpu {
namespace {

// Spinning covers the gaps between operations, and yielding those between steps.
constexpr double kSpinSeconds = 30e-6;
constexpr double kYieldSeconds = 1e-3;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace

template <typename Condition>
void ThreadPool::Signal::wait_until(const Condition& condition) {
  const Stopwatch waited;
  while (!condition()) {
    const double seconds = waited.seconds();
    if (seconds < kSpinSeconds) {
      relax();
    } else if (seconds < kYieldSeconds) {
      std::this_thread::yield();
    } else {
      std::unique_lock lock(mutex_);
      ++sleepers_;
      changed_.wait(lock, condition);
      --sleepers_;
    }
  }
}

void ThreadPool::Signal::notify() {
  // All of these atomics are sequentially consistent: either this sees the sleeper, or the sleeper sees the change.
  if (sleepers_ == 0) return;
  const std::scoped_lock lock(mutex_);
  changed_.notify_all();
}

ThreadPool::ThreadPool(int threads) : shares_(threads) {
  workers_.reserve(threads - 1);
  try {
    for (int worker = 1; worker < threads; ++worker) workers_.emplace_back([this, worker] { serve(worker); });
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorKind::out_of_resources, "cannot start {} threads ({}); ask for fewer", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  started_.notify();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int count, Loop loop) {
  loop_ = loop;
  unfinished_.store(count, std::memory_order_relaxed);
  int first = 0;
  for (int worker = 0; worker < threads(); ++worker) {
    Share& share = shares_[worker];
    share.end = first + count / threads() + (worker < count % threads() ? 1 : 0);
    share.unclaimed.store(share.end - first, std::memory_order_release);
    first = share.end;
  }
  ++generation_;
  started_.notify();
  work(0);
  finished_.wait_until([this] { return unfinished_ == 0; });
}

void ThreadPool::serve(int worker) {
  for (uint32_t seen = 0; !stopping_;) {
    started_.wait_until([&] { return generation_ != seen || stopping_; });
    seen = generation_;
    work(worker);
  }
}

void ThreadPool::work(int worker) {
  // A late thread may get here during any later loop. It reads `loop_` and `end` only after claiming a task, which
  // keeps that loop from ending, and so them from changing.
  int done = 0;
  for (int step = 0; step < threads(); ++step) {
    Share& share = shares_[(worker + step) % threads()];
    while (share.unclaimed.load(std::memory_order_relaxed) > 0) {
      const int unclaimed = share.unclaimed.fetch_sub(1, std::memory_order_acquire);
      if (unclaimed <= 0) break;
      loop_.call(loop_.task, share.end - unclaimed, worker);
      ++done;
    }
  }
  if (done > 0 && unfinished_.fetch_sub(done) == done) finished_.notify();
}

}  // namespace impasto::cpu

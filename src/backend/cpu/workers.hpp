#pragma once

#include <algorithm>
#include <cstddef>

#include "backend/cpu/host_memory.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/thread_pool.hpp"

namespace impasto::cpu {

/// What every operation runs on: the threads, their private scratch memory, and the kernels.
class Workers {
 public:
  Workers(int threads, const Kernels& kernels) : pool_(threads), kernels_(kernels) {}

  int threads() const { return pool_.threads(); }
  const Kernels& kernels() const { return kernels_; }

  /// Calls task(index, scratch) for each index below `count`, where `scratch` is `floats` long and the thread's own.
  template <typename Task>
  void for_each(int count, size_t floats, const Task& task) {
    const size_t stride = round_up(floats, kPageFloats);
    auto* scratch = scratch_.reserve<float>(stride * threads());
    pool_.for_each(count, [&](int index, int worker) { task(index, scratch + worker * stride); });
  }

  /// Calls task(row) for each row, in batches of about `cols` elements a row that are worth handing to a thread.
  template <typename Task>
  void for_each_row(int rows, int cols, const Task& task) {
    const int batch = divide_up(kBatchElements, std::max(cols, 1));
    pool_.for_each(divide_up(rows, batch), [&](int index, int /*worker*/) {
      for (int row = index * batch; row < std::min(rows, (index + 1) * batch); ++row) task(row);
    });
  }

 private:
  static constexpr size_t kPageFloats = 1024;
  static constexpr int kBatchElements = 8192;

  ThreadPool pool_;
  const Kernels& kernels_;
  Scratch scratch_;
};

}  // namespace impasto::cpu

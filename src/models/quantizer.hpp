#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "backend/cpu/thread_pool.hpp"
#include "checkpoint/weight_files.hpp"
#include "core/weight_format.hpp"

namespace impasto {

/// Host memory for a matrix: all its codes, then its scales, then its biases.
class PackedRows {
 public:
  PackedRows(const WeightFormat& format, int rows, int cols);

  const WeightRows& rows() const { return rows_; }

 private:
  std::unique_ptr<std::byte[]> memory_;  // NOLINT(modernize-avoid-c-arrays): a vector would be filled first
  WeightRows rows_;
};

/// Encodes a checkpoint's matrices on several threads.
class Quantizer {
 public:
  /// 0 threads is one per core.
  Quantizer(const WeightFiles& files, int threads);

  /// Fills the rows of `target` from `first` on with those of the tensor `name`, and drops its pages along the way.
  void encode(std::string_view name, const WeightRows& source, PackedRows& target, int first);

 private:
  const WeightFiles* files_;
  cpu::ThreadPool pool_;
};

}  // namespace impasto

#pragma once

#include <span>
#include <vector>

#include "backend/cpu/host_matrix.hpp"
#include "backend/cpu/workers.hpp"

namespace impasto::cpu {

/// Consecutive rows of the output that use one stretch of a matrix, such as an expert's.
struct RowGroup {
  int first_row = 0;
  int rows = 0;
  int first_weight_row = 0;
};

/// Runs linear layers in two loops: one normalizes blocks of rows and lays them out for their kernel, and the other
/// multiplies each block by each run of columns and finishes the results while they are in cache.
class Linear {
 public:
  explicit Linear(Workers& workers) : workers_(workers) {}

  void run(const LinearOp& op);
  /// Output row r comes from input row sources[r], or from row r when there are no sources.
  void run(const LinearOp& op, std::span<const RowGroup> groups, std::span<const int> sources);

 private:
  struct Block : RowGroup {
    bool transposed = false;
    size_t offset = 0;  ///< Of its prepared rows.
  };

  /// Returns the number of floats that the prepared rows take.
  size_t divide_into_blocks(std::span<const RowGroup> groups, int depth);
  void prepare(const LinearOp& op, std::span<const int> sources, InputForm form, float* prepared);
  void multiply_run(const Block& block, const float* in, const MatrixRun& run, Rows out, float* scratch) const;
  void multiply(const LinearOp& op, const Block& block, const float* prepared, int first_col, int cols,
                float* scratch) const;

  Workers& workers_;
  std::vector<Block> blocks_;
  Scratch prepared_;
  size_t form_floats_ = 0;  ///< From the rows in one of the matrix's input forms to those in the next.
};

void run_mix(Workers& workers, const MixOp& op);

}  // namespace impasto::cpu

#include "backend/cpu/row_ops.hpp"

#include <algorithm>
#include <cmath>

#include "backend/cpu/host_matrix.hpp"

namespace impasto::cpu {
namespace {

int index_or(const Tensor& indices, int i, int absent) { return indices ? indices.row<int32_t>(0)[i] : absent; }

void capped_sum(const Kernels& kernels, const float* a, const float* b, int cols, float* out) {
  const float cap_squared = kernels.sum_of_squares(a, cols) / static_cast<float>(cols) / 4;
  const float b_squared = kernels.sum_of_squares(b, cols) / static_cast<float>(cols);
  kernels.add_scaled(a, b, std::sqrt(cap_squared) / std::sqrt(b_squared + cap_squared + 1e-12F), cols, out);
}

}  // namespace

void run_embed(Workers& workers, const EmbedOp& op) {
  const Kernels& kernels = workers.kernels();
  const int cols = op.out.cols;
  workers.for_each_row(op.out.rows, cols, [&](int row) {
    auto* out = op.out.row<float>(row);
    const int id = op.ids.row<int32_t>(0)[row];
    if (id < 0) {
      std::fill_n(out, cols, 0.0F);
      return;
    }
    HostMatrix::of(op.table).rows_from(id, 1).decode(kernels, 0, 0, cols, out);
    kernels.scale(out, op.scale, cols, out);
  });
}

void run_copy_rows(Workers& workers, const CopyRowsOp& op) {
  const int cols = op.out.cols;
  workers.for_each_row(op.from ? op.from.cols : op.to.cols, cols, [&](int i) {
    const int from = index_or(op.from, i, i);
    const int to = index_or(op.to, i, i);
    if (to < 0) return;
    if (from < 0) {
      std::fill_n(op.out.row<float>(to), cols, 0.0F);
    } else {
      std::copy_n(op.in.row<float>(from), cols, op.out.row<float>(to));
    }
  });
}

void run_norm(Workers& workers, const NormOp& op) {
  const Kernels& kernels = workers.kernels();
  const int cols = op.out.cols;
  workers.for_each(op.out.rows, cols, [&](int row, float* sum) {
    kernels.normalize(op.in.row<float>(row), cols, op.norm, sum);
    if (op.addend) kernels.add_scaled(sum, op.addend.row<float>(row), 1, cols, sum);
    const float scale = op.scales ? op.scales.row<float>(0)[index_or(op.scale_index, row, 0)] : 1;
    kernels.scale(sum, scale, cols, op.out.row<float>(row));
  });
}

void run_combine(Workers& workers, const CombineOp& op) {
  const Kernels& kernels = workers.kernels();
  const int cols = op.out.cols;
  workers.for_each_row(op.out.rows, cols, [&](int row) {
    const float* a = op.a.row<float>(row);
    const float* b = op.b.row<float>(row);
    auto* out = op.out.row<float>(row);
    switch (op.how) {
      case Combination::product: kernels.activate(Activation::none, a, b, cols, out); break;
      case Combination::gated_update: kernels.gated_update(a, b, b + cols, cols, out); break;
      case Combination::capped_sum: capped_sum(kernels, a, b, cols, out); break;
    }
  });
}

}  // namespace impasto::cpu

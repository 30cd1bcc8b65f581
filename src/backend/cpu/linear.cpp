#include "backend/cpu/linear.hpp"

#include <algorithm>

#include "backend/cpu/integer/kernels.hpp"

namespace impasto::cpu {
namespace {

constexpr size_t kBlockFloats = size_t{kBlockRows} * kBlockColumns;

/// Rows an odd number of cache lines apart do not compete for the same few sets of the cache.
int spread_stride(int cols) { return padded(cols) | kMostLanes; }

/// The widest run of columns, halving from `most`, that still gives the threads enough tasks to finish together.
int balanced_width(int cols, int most, int least, int blocks, int threads) {
  constexpr int kTasksEach = 8;
  int width = most;
  while (width > least && blocks * divide_up(cols, width) < threads * kTasksEach) width /= 2;
  return width;
}

int product_width(const LinearOp& op, int blocks, int threads) {
  const int cols = op.out.cols;
  const auto forms = HostMatrix::of(op.weight).input_forms();
  if (std::ranges::all_of(forms, [](InputForm form) { return form.step == 0; })) {
    return balanced_width(cols, kBlockColumns, kTileColumns, blocks, threads);
  }
  const int width = balanced_width(cols, kBlockColumns, kTilePanels * kPanelLanes, blocks, threads);
  return blocks * divide_up(cols, width) < 2 * threads ? kPanelLanes : width;
}

void read_input_row(const Kernels& kernels, const LinearOp& op, int row, Scheme rounding, float* out) {
  const int depth = op.in.cols;
  kernels.normalize(op.in.row<float>(row), depth, op.norm, out);
  if (rounding != Scheme::plain) round_input(rounding, {out, out + depth});
  std::fill(out + depth, out + padded(depth), 0.0F);
}

/// The kernel writes whole panels, so rows that begin or end inside one go through `scratch`.
void multiply_integers(const IntegerKernels& kernels, const RoundedRows& in, const Panels& panels, Rows out,
                       float* scratch) {
  if (panels.count() * kPanelLanes == panels.rows) {
    kernels.multiply(in, panels, out);
    return;
  }
  const Rows all_lanes = {scratch, kBlockColumns + kPanelLanes};
  kernels.multiply(in, panels, all_lanes);
  for (int row = 0; row < in.rows; ++row) std::copy_n(all_lanes[row] + panels.first_lane, panels.rows, out[row]);
}

/// `y` and `up` are one row's products with the two halves of a gated matrix; `up` is null without a gate.
void finish_row(const Kernels& kernels, const LinearOp& op, float* y, float* up, int first_col, int cols, float* out) {
  if (op.bias) {
    const float* bias = op.bias.row<float>(0) + first_col;
    kernels.add_scaled(y, bias, 1, cols, y);
    if (up != nullptr) kernels.add_scaled(up, bias + op.out.cols, 1, cols, up);
  }
  if (op.accumulate) {
    kernels.add_scaled(out, y, 1, cols, out);
  } else {
    kernels.activate(op.activation, y, up, cols, out);
  }
}

}  // namespace

void Linear::run(const LinearOp& op) {
  const RowGroup all = {0, op.out.rows, 0};
  run(op, {&all, 1}, {});
}

void Linear::run(const LinearOp& op, std::span<const RowGroup> groups, std::span<const int> sources) {
  const std::span<const InputForm> forms = HostMatrix::of(op.weight).input_forms();
  form_floats_ = divide_into_blocks(groups, op.in.cols);
  auto* prepared = prepared_.reserve<float>(forms.size() * form_floats_);
  for (size_t i = 0; i < forms.size(); ++i) prepare(op, sources, forms[i], prepared + i * form_floats_);

  const auto blocks = static_cast<int>(blocks_.size());
  const int width = product_width(op, blocks, workers_.threads());
  const int runs = divide_up(op.out.cols, width);
  // Two blocks of results, and room for whichever kernel runs.
  const size_t floats = 4 * kBlockFloats + kDotColumns * padded(op.in.cols);
  workers_.for_each(blocks * runs, floats, [&](int task, float* scratch) {
    const Block& block = blocks_[task / runs];
    const int first_col = task % runs * width;
    multiply(op, block, prepared + block.offset, first_col, std::min(width, op.out.cols - first_col), scratch);
  });
}

size_t Linear::divide_into_blocks(std::span<const RowGroup> groups, int depth) {
  const Kernels& kernels = workers_.kernels();
  blocks_.clear();
  size_t offset = 0;
  size_t all_rows = 0;
  for (const RowGroup& group : groups) {
    for (int row = 0; row < group.rows; row += kBlockRows) {
      const int rows = std::min(kBlockRows, group.rows - row);
      const bool transposed = rows > kernels.few_rows;
      blocks_.push_back({{group.first_row + row, rows, group.first_weight_row}, transposed, offset});
      offset += static_cast<size_t>(transposed ? round_up(rows, kernels.panel_rows) : rows) * spread_stride(depth);
    }
    all_rows += group.rows;
  }
  // Room for any grouping of as many rows, so that other routing allocates nothing.
  blocks_.reserve(std::min(all_rows, groups.size() + all_rows / kBlockRows));
  const size_t most_transposed_groups = std::min(groups.size(), all_rows / (kernels.few_rows + 1));
  return (all_rows + most_transposed_groups * kernels.panel_rows + kSpareRows) * spread_stride(depth);
}

void Linear::prepare(const LinearOp& op, std::span<const int> sources, InputForm form, float* prepared) {
  constexpr int kIntegerTaskRows = 4;
  const Kernels& kernels = workers_.kernels();
  const int depth = op.in.cols;
  const int stride = spread_stride(depth);
  const int task_rows = form.step > 0 ? kIntegerTaskRows : kernels.panel_rows;
  int tasks_each = 0;
  for (const Block& block : blocks_) tasks_each = std::max(tasks_each, divide_up(block.rows, task_rows));

  const auto prepare_rows = [&](int task, float* scratch) {
    const Block& block = blocks_[task / tasks_each];
    const int first = task % tasks_each * task_rows;
    const int rows = std::min(task_rows, block.rows - first);
    if (rows <= 0) return;
    const Rows target = Rows{prepared + block.offset, stride}.from(first, 0);
    const Rows floats = block.transposed || form.step > 0 ? Rows{scratch, stride} : target;
    for (int i = 0; i < rows; ++i) {
      const int row = block.first_row + first + i;
      read_input_row(kernels, op, sources.empty() ? row : sources[row], form.rounding, floats[i]);
      if (form.step > 0)
        kernels.integer->round_row(floats[i], depth, form.step, reinterpret_cast<std::byte*>(target[i]));
    }
    if (!block.transposed || form.step > 0) return;
    std::fill(floats[rows], floats[task_rows], 0.0F);
    float* panel = prepared + block.offset + static_cast<size_t>(first) * depth;
    kernels.transpose(floats.read_only(), task_rows, depth, {panel, task_rows});
  };
  workers_.for_each(static_cast<int>(blocks_.size()) * tasks_each, static_cast<size_t>(task_rows) * stride,
                    prepare_rows);
}

void Linear::multiply_run(const Block& block, const float* in, const MatrixRun& run, Rows out, float* scratch) const {
  const Kernels& kernels = workers_.kernels();
  if (const auto* panels = std::get_if<Panels>(&run.weights)) {
    const auto row_bytes = static_cast<ptrdiff_t>(sizeof(float) * spread_stride(panels->cols));
    const RoundedRows rounded = {{reinterpret_cast<const std::byte*>(in), row_bytes}, block.rows, run.input.step};
    multiply_integers(*kernels.integer, rounded, *panels, out, scratch);
    return;
  }
  const auto& weights = std::get<WeightRows>(run.weights);
  if (block.transposed) {
    kernels.multiply_many(in, block.rows, weights, out, scratch);
  } else {
    kernels.multiply_few({in, spread_stride(weights.cols)}, block.rows, weights, out, scratch);
  }
}

void Linear::multiply(const LinearOp& op, const Block& block, const float* prepared, int first_col, int cols,
                      float* scratch) const {
  const Kernels& kernels = workers_.kernels();
  const auto product = [&](int first_weight_row, Rows out) {
    const HostMatrix& matrix = HostMatrix::of(op.weight);
    matrix.for_each_run(first_weight_row, cols, [&](const MatrixRun& run, int col) {
      const auto form = std::ranges::find(matrix.input_forms(), run.input) - matrix.input_forms().begin();
      multiply_run(block, prepared + form * form_floats_, run, out.from(0, col), scratch + 2 * kBlockFloats);
    });
  };
  const Rows y = {scratch, kBlockColumns};
  const Rows up = {scratch + kBlockFloats, kBlockColumns};
  product(block.first_weight_row + first_col, y);
  if (op.gated) product(block.first_weight_row + op.out.cols + first_col, up);

  const Rows out = rows_of(op.out).from(block.first_row, first_col);
  for (int row = 0; row < block.rows; ++row) {
    finish_row(kernels, op, y[row], op.gated ? up[row] : nullptr, first_col, cols, out[row]);
  }
}

void run_mix(Workers& workers, const MixOp& op) {
  constexpr int kMixRows = 256;
  constexpr int kMixDepth = 256;
  const Kernels& kernels = workers.kernels();
  const HostMatrix& table = HostMatrix::of(op.table);
  const int blocks = divide_up(op.out.rows, kMixRows);
  const int width = balanced_width(op.out.cols, 128, kMostLanes, blocks, workers.threads());
  const int runs = divide_up(op.out.cols, width);
  const int stride = spread_stride(width);

  workers.for_each(blocks * runs, size_t{kMixRows + kMixDepth} * stride, [&](int task, float* scratch) {
    const int first_row = task / runs * kMixRows;
    const int first_col = task % runs * width;
    const int rows = std::min(kMixRows, op.out.rows - first_row);
    const int cols = std::min(width, op.out.cols - first_col);
    const Rows decoded = {scratch, stride};
    const Rows sums = decoded.from(kMixDepth, 0);
    std::fill(decoded[0], sums[rows], 0.0F);
    for (int first = 0; first < table.rows();) {
      const MatrixRun run = table.rows_from(first, kMixDepth);
      const int depth = run.rows();
      for (int k = 0; k < depth; ++k) run.decode(kernels, k, first_col, cols, decoded[k]);
      const ConstRows shares = rows_of(op.shares).from(first_row, first).read_only();
      kernels.multiply_add(shares, rows, depth, decoded.read_only(), cols, sums);
      first += depth;
    }
    const Rows out = rows_of(op.out).from(first_row, first_col);
    for (int row = 0; row < rows; ++row) kernels.scale(sums[row], op.scale, cols, out[row]);
  });
}

}  // namespace impasto::cpu

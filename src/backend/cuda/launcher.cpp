// Work on whole rows is held back in a RowChain until a kernel of another kind needs it: NormOps, the sums that end
// the experts and split products, and the norms and rounding in front of products. So all that lies between two
// products of a layer is one kernel.

#include "backend/cuda/launcher.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "backend/cuda/dependence.hpp"
#include "backend/cuda/hopper/product.hpp"
#include "backend/cuda/kernels/choices.hpp"
#include "backend/cuda/media_operations.hpp"
#include "backend/cuda/product_paths.hpp"
#include "backend/cuda/row_chain.hpp"

namespace impasto::cuda {
namespace {

/// How far ahead other readers of a product's input are looked for.
constexpr size_t kMostLookahead = 4;

/// The lesser branch of a feed-forward block has this many operations; then come a router's two and the experts.
constexpr size_t kDenseBranchOps = 2;
constexpr size_t kExpertBranchOps = 3;
/// With more rows, each branch keeps the whole chip busy.
constexpr int kMostForkedRows = 512;

class Launcher {
 public:
  Launcher(const Context& context, Stream* side, std::span<const Op> ops, std::function<void(size_t)> launched)
      : main_(context), side_(side), ops_(ops), launched_(std::move(launched)) {}

  void run() {
    while (index_ < ops_.size()) {
      if (chain_.empty() && inputs_.empty() && !is_forked_) main_.scratch.start_operation();
      if (forks_here()) {
        add_side_branch();
      } else {
        add_next();
      }
    }
    flush();
  }

 private:
  Stream& stream() const { return context_->stream; }

  template <typename Kind>
  const Kind* ahead(size_t distance) const {
    return index_ + distance < ops_.size() ? std::get_if<Kind>(&ops_[index_ + distance]) : nullptr;
  }

  void add_next() {
    std::visit([this](const auto& op) { add(op); }, ops_[index_]);
    ++index_;
  }

  void report(size_t index) const {
    if (launched_) launched_(index);
  }

  template <typename Kind>
  void add(const Kind& op) {
    add_alone(op);
  }

  template <typename Kind>
  void add_alone(const Kind& op) {
    flush();
    enqueue(*context_, op);
    report(index_);
  }

  void add(const NormOp& op) {
    if (!RowChain::suits({op})) {
      add_alone(op);
      return;
    }
    hold({op});
    chain_owner_ = index_;
  }

  void add(const LinearOp& op) {
    const ProductPath path = path_of(main_, op);
    if (path == ProductPath::alone) {
      add_alone(op);
      return;
    }
    const Factor in = take_input();
    if (path == ProductPath::tiles) {
      multiply(op, in);
      return;
    }
    LinearOp rest = op;
    rest.in = in.values;
    rest.norm = {};
    add_alone(rest);
  }

  void add(const ExpertsOp& op) {
    if (path_of(main_, op) == ProductPath::alone) {
      add_alone(op);
      join();
      return;
    }
    const int chosen = op.ids.cols;
    const int choices = op.in.rows * chosen;
    const Factor in = take_input();
    const SortedChoices sorted = sort_choices(main_, op, kMostBatchChoices);
    const Tensor hidden = main_.scratch.take(main_.dtype, choices, op.down->cols());
    const Tensor results = main_.scratch.take(main_.dtype, choices, op.out.cols);
    const TiledProduct down{
        .in = in.is_fp8() ? take_factor(hidden, true) : Factor{hidden}, .weights = factor_of(op.down), .out = results};
    multiply_expert_tiles(
        stream(),
        {.in = in, .weights = factor_of(op.gate_up), .activation = op.activation, .gated = true, .out = hidden}, down,
        sorted);
    report(index_);
    join();
    hold(sum_into(op.out, op.accumulate, {results.data, results.dtype, op.out.rows, op.out.cols, chosen * op.out.cols},
                  {chosen, op.out.cols, op.weights.row<float>(0)}));
  }

  void multiply(const LinearOp& op, const Factor& in) {
    TiledProduct product{in,    factor_of(op.weight), op.bias.row<float>(0), op.activation, op.gated, op.accumulate,
                         op.out};
    const int processors = stream().device().processors / (is_forked_ ? 2 : 1);
    const Tiling tiling = choose_tiling({op.in.rows, op.weight->rows(), in.row_bytes(), summing_of(op)}, processors);
    if (tiling.splits > 1) {
      product.accumulate = false;
      product.out = main_.scratch.take(DType::f32, tiling.splits * op.out.rows, op.out.cols);
    }
    multiply_tiles(stream(), product, tiling, processors);
    report(index_);
    if (tiling.splits == 1) return;

    const Tensor first = product.out.row_slice(0, op.out.rows);
    const Terms terms{tiling.splits, static_cast<int64_t>(first.elements())};
    if (const RouteOp* route = route_after(op)) {
      route_by_sum(stream(), *route, first, terms);
      report(++index_);
    } else {
      hold(sum_into(op.out, op.accumulate, first, terms));
    }
  }

  static RowStep sum_into(const Tensor& out, bool accumulate, const Tensor& first_term, const Terms& terms) {
    return {{.in = first_term, .addend = accumulate ? out : Tensor{}, .out = out}, terms};
  }

  const RouteOp* route_after(const LinearOp& op) const {
    const auto* route = ahead<RouteOp>(1);
    return route != nullptr && route->logits == op.out && !op.accumulate ? route : nullptr;
  }

  Summing summing_of(const LinearOp& op) const {
    if (op.gated || op.activation != Activation::none || op.out.cols > RowPlan::kMostCols) return Summing::impossible;
    const auto* norm = ahead<NormOp>(1);
    const auto* linear = ahead<LinearOp>(1);
    const bool is_read_next = route_after(op) != nullptr || (norm != nullptr && norm->in == op.out) ||
                              (linear != nullptr && linear->in == op.out && linear->norm.enabled);
    return is_read_next ? Summing::by_next_kernel : Summing::by_own_kernel;
  }

  void hold(const RowStep& step) {
    if (!chain_.empty() && chain_.add(step)) return;
    flush();
    chain_ = RowChain(step);
    chain_owner_ = index_;
  }

  void flush() {
    if (chain_.empty()) return;
    chain_.launch(stream(), ops_.subspan(index_));
    report(chain_owner_);
  }

  /// The input of the current product, ready for it. Later products that read the same rows get theirs on the way.
  Factor take_input() {
    if (!inputs_.contains(index_)) {
      const ProductInput own = input_of(main_, ops_[index_]).value();
      inputs_[index_] = prepare(own);
      const size_t lookahead = context_ == &main_ ? kMostLookahead : 0;  // The main stream cannot wait for the side's.
      for (size_t later = index_ + 1; later < std::min(ops_.size(), index_ + 1 + lookahead); ++later) {
        const std::optional<ProductInput> input = input_of(main_, ops_[later]);
        if (input && input->in == own.in && !inputs_.contains(later) && is_settled(*input, later)) {
          inputs_[later] = prepare(*input);
        }
      }
    }
    flush();
    return inputs_.extract(index_).mapped();
  }

  /// Whether nothing changes the input from the current operation up to `end`.
  bool is_settled(const ProductInput& input, size_t end) const {
    return std::ranges::none_of(ops_.subspan(index_, end - index_), [&](const Op& op) {
      return may_write(op, input.in) || may_write(op, input.norm.weight) || may_write(op, input.norm.bias);
    });
  }

  Factor prepare(const ProductInput& input) {
    const bool is_narrow = input.in.dtype == main_.dtype && !input.norm.enabled;
    if (is_narrow && !input.is_fp8) return {input.in};
    const Factor factor = take_factor(input.in, input.is_fp8);
    const RowStep step{.op = {.in = input.in, .norm = input.norm, .out = factor.values}, .code_scales = factor.scales};
    if (RowChain::suits(step)) {
      hold(step);
      return factor;
    }
    flush();
    if (input.is_fp8) {
      round_rows(stream(), is_narrow ? input.in : normalized(*context_, input.in, input.norm), factor);
    } else {
      enqueue(*context_, step.op);
    }
    return factor;
  }

  Factor take_factor(const Tensor& like, bool is_fp8) const {
    if (!is_fp8) return {main_.scratch.take(main_.dtype, like.rows, like.cols)};
    return {Tensor::dense(main_.scratch.take<uint8_t>(like.elements()), main_.dtype, like.rows, like.cols),
            main_.scratch.take<float>(like.rows)};
  }

  /// Whether a dense branch starts here that can run beside the routing and the experts that follow it.
  bool forks_here() const {
    if (side_ == nullptr || ahead<ExpertsOp>(kDenseBranchOps + kExpertBranchOps - 1) == nullptr) return false;
    const auto dense = ops_.subspan(index_, kDenseBranchOps);
    const auto experts = ops_.subspan(index_ + kDenseBranchOps, kExpertBranchOps);
    return !is_forked_ && std::ranges::all_of(dense, [&](const Op& op) {
      const auto* linear = std::get_if<LinearOp>(&op);
      return linear != nullptr && path_of(main_, *linear) == ProductPath::tiles && linear->in.rows <= kMostForkedRows &&
             std::ranges::all_of(experts, [&](const Op& other) { return are_independent(op, other); });
    });
  }

  void add_side_branch() {
    const Factor in = take_input();
    inputs_[index_] = in;
    const Context side{main_.dtype, *side_, main_.scratch, main_.blas, main_.staging};
    side_->follow(main_.stream);
    is_forked_ = true;
    context_ = &side;
    for (const size_t end = index_ + kDenseBranchOps; index_ < end;) add_next();
    flush();
    context_ = &main_;
  }

  void join() {
    if (is_forked_) main_.stream.follow(*side_);
    is_forked_ = false;
  }

  const Context& main_;
  const Context* context_ = &main_;
  Stream* side_;
  bool is_forked_ = false;
  std::span<const Op> ops_;
  size_t index_ = 0;
  std::function<void(size_t)> launched_;

  RowChain chain_;
  size_t chain_owner_ = 0;
  std::map<size_t, Factor> inputs_;  ///< Prepared for the operations with these indices.
};

}  // namespace

void launch_all(const Context& context, Stream& side, std::span<const Op> ops) {
  Launcher(context, &side, ops, {}).run();
}

void launch_in_turn(const Context& context, std::span<const Op> ops, const std::function<void(size_t)>& launched) {
  Launcher(context, nullptr, ops, launched).run();
}

}  // namespace impasto::cuda

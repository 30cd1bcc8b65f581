#pragma once

#include <map>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "backend/backend.hpp"
#include "backend/reference/random_stream.hpp"
#include "backend/reference/sampler.hpp"
#include "backend/reference/shadow.hpp"

namespace impasto::test {

/// Every operation in double precision, on a shadow of a back end's memory. Beside each result it works out the error
/// that the back end's types allow. Rounding errors are independent, so they add in squares, and the bounds stand at
/// six standard deviations or more.
class Reference {
 public:
  struct HeldMatrix {
    std::vector<float> values;
    std::vector<Scheme> schemes;  ///< Per row.
    bool rounds_input = false;
  };

  Reference(DType activation, DType cache) : activation_(activation), cache_(cache) {}

  Shadow& memory() { return memory_; }
  void set_matrix(const Matrix* matrix, HeldMatrix held);
  void set_view(const Matrix* view, const Matrix* matrix, int first);

  /// For programs whose operations read each other's results: every element is computed, and may also be off by what
  /// a few layers of rounding leave.
  void expect_chains() { chained_ = true; }

  /// Follows a program that `backend` has just run, and describes what it got wrong. Empty when all is well.
  std::string check(const Program& program, Backend& backend, std::span<const RowSummary> summaries);

 private:
  using Vector = std::vector<double>;

  /// A row that goes into a product, as each scheme of weights sees it.
  struct ProductInput {
    struct Rounded {
      Vector values;
      Vector noise;  ///< The standard deviation by which a back end's own rounding may differ, per element.
      bool only_ties_differ = false;
    };

    Vector exact;
    bool is_hidden = false;  ///< It lies between an expert's two products.
    std::map<Scheme, Rounded> by_scheme;
  };

  struct CacheEntry {
    Vector key;
    Vector value;
    /// For each head of a packed page, as pack_and_unpack() returns them.
    Vector key_doubts;
    Vector value_doubts;
  };

  void apply(const EmbedOp& op);
  void apply(const CopyRowsOp& op);
  void apply(const NormOp& op);
  void apply(const CombineOp& op);
  void apply(const LinearOp& op);
  void apply(const MixOp& op);
  void apply(const AttentionOp& op);
  void apply(const RouteOp& op);
  void apply(const ExpertsOp& op);
  void apply(const SummarizeOp& op);
  void apply(const MapOp& op);
  void apply(const RotateOp& op);
  void apply(const ConvolveOp& op);
  void apply(const GroupNormOp& op);
  void apply(const LocalAttentionOp& op);

  Vector normalize(Vector x, const Norm& norm);
  Approx project(std::span<const double> x, std::span<const float> weights) const;
  Approx multiply(ProductInput& input, const Matrix* matrix, int row) const;
  ProductInput::Rounded round(const ProductInput& input, Scheme scheme, bool rounds_input) const;
  Approx activate(Activation activation, Approx x) const;
  std::vector<Approx> run_expert(const ExpertsOp& op, int expert, const Vector& x) const;

  Vector read_heads(const AttentionOp& op, const Tensor& tensor, int row, const Norm& norm, const Rope& rope);
  CacheEntry& cache_entry(const AttentionOp& op, const KvLayout& layout, int slot);
  void store_keys(const AttentionOp& op, const KvLayout& layout);
  void attend_segments(const AttentionOp& op, const KvLayout& layout);
  std::vector<Approx> attend(std::span<const double> query, std::span<const CacheEntry* const> entries, size_t kv_head,
                             double scale, bool is_rotated) const;

  std::span<const float> matrix_row(const Matrix* matrix, int row) const;
  /// Whether to compute one piece of an operation that has `work` multiplications in all. Large ones are sampled.
  bool is_sampled(double work);
  void write(const Tensor& tensor, int row, std::span<const Approx> values);

  DType activation_;
  DType cache_;
  bool chained_ = false;
  double packed_roundoff_ = 0;  ///< For chains: what the products with packed matrices add.
  Shadow memory_;
  std::map<const Matrix*, HeldMatrix> matrices_;
  std::map<std::tuple<void*, int, int>, CacheEntry> cache_entries_;  ///< By page, layer and slot.
  RandomStream sampling_{1};

  // Of the program being checked.
  const Program* program_ = nullptr;
  std::span<const RowSummary> summaries_;
  std::vector<std::string> summary_faults_;
};

}  // namespace impasto::test

#pragma once

#include <deque>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "models/adapted_matrix.hpp"
#include "models/adapter.hpp"
#include "models/quantizer.hpp"
#include "models/weight_store.hpp"

namespace impasto {

/// What an adapter does to one matrix.
struct MatrixFit {
  /// Updates that stay apart, as the values of an AdaptedMatrix::Branch.
  struct Branch {
    AdaptedRows rows = AdaptedRows::all;
    int rank = 0;
    std::vector<float> down;
    std::vector<float> up;
    std::vector<float> scales;
  };

  std::deque<PackedRows> merged;
  std::vector<Branch> branches;
};

/// Fits an adapter to the tensors of a store as they load, and knows at the end what has found no place.
///
/// An update is merged into plain weights, so that steps cost nothing more. It stays apart from packed ones, in whose
/// few bits it would be lost; but tables, heads and experts that it changes are decoded and merged.
class AdapterFitting {
 public:
  /// Unless it `computes`, it only checks shapes and tells formats.
  AdapterFitting(const Adapter& adapter, const StoreOptions& options, bool computes);

  /// Points the views of a matrix's parts at other values where the adapter has any. The result holds those.
  MatrixFit fit(std::span<const Part> parts, std::span<WeightRows> views, Role role, bool will_be_packed);
  /// The tensor that takes this one's place, or nothing.
  std::optional<Tensor> replacement(std::string_view name, const std::vector<int64_t>& shape);
  /// Whether the head differs from the table that it is tied to.
  bool unties(std::string_view table) const;
  /// Lets the adapter change a tensor of the checkpoint that the model never uses, such as one of Gemma 3's tower.
  void pass_over(std::string_view tensor);
  /// Refuses an adapter with a tensor that matched nothing.
  void finish() const;

 private:
  /// An update of some rows of one part.
  struct Placed {
    const LowRankUpdate* update;
    size_t part;
    int first_row;
    AdaptedRows rows;
  };

  bool is_shared_with_encoder(std::string_view name) const;
  std::vector<Placed> place(std::span<const Part> parts, std::span<const WeightRows> views, Role role);
  const LowRankUpdate* find(const std::string& module, int outputs, int inputs, bool is_table);
  void merge(std::span<const Placed> placed, std::span<WeightRows> views, MatrixFit& fit);
  MatrixFit::Branch keep_apart(std::span<const Placed> placed, std::span<const WeightRows> views, AdaptedRows rows);

  const Adapter* adapter_;
  DType merged_dtype_;
  bool computes_;
  cpu::ThreadPool pool_;
  std::set<std::string> used_;
  std::deque<LowRankUpdate> table_updates_;
};

}  // namespace impasto

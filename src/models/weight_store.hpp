#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.hpp"
#include "checkpoint/quantization.hpp"
#include "models/arena.hpp"
#include "models/recipe.hpp"

namespace impasto {

struct Adapter;
class AdapterFitting;
struct MatrixFit;
class Quantizer;
class WeightFiles;

/// A tensor that a family expects: its name, and its shape with the last axis left out.
struct Part {
  std::string name;
  std::vector<int> rows;
  int slice = -1;  ///< Takes only this index of the first axis.
  int first = 0;   ///< Or only `count` rows from this one on, for a tensor that holds several products.
  int count = 0;
  bool transposed = false;  ///< It is stored plain, with its last two axes the other way round.
  std::string alias;        ///< What an adapter calls it, if not by its name.

  std::vector<int64_t> shape(int cols) const;
  /// Its rows among those of the whole tensor.
  WeightRows rows_in(const WeightRows& tensor) const;
};

struct MatrixRequest {
  std::vector<Part> parts;
  int cols = 0;
  int experts = 0;      ///< If it stacks the matrices of a layer's experts.
  WeightFormat format;  ///< What the recipe makes of it.
};

struct StoreOptions {
  DType dtype = DType::f32;   ///< The type in which the checkpoint's own code would compute.
  DType stored = DType::f32;  ///< Of random plain matrices, and of the scales that the recipe makes.
  DeclaredQuantization declared;
  Recipe recipe;
  bool rounds_inputs = false;
  int reachable_experts = 0;  ///< Of each layer, with random weights. 0 is all.
  int threads = 0;
  ProgressCallback progress;  ///< Hears of loading unless the weights are used in place.
  std::shared_ptr<const Adapter> adapter;
};

/// What a family has asked a store for.
struct WeightTally {
  size_t plain_values = 0;  ///< Of matrices, whose size depends on the back end.
  size_t vector_bytes = 0;
  std::map<std::string, size_t> packed_bytes;  ///< By the name of the format.
  std::vector<MatrixRequest> matrices;
  std::set<std::string> used;   ///< The names of tensors.
  std::set<std::string> unfit;  ///< Those that the recipe would pack, but for their width.

  size_t bytes(DType plain) const;
};

/// Puts a checkpoint's tensors on a back end and owns them. Without files it makes random ones of the same shapes.
/// Without a back end it only checks and tallies them, and what it returns cannot be computed with.
class WeightStore {
 public:
  /// The files must outlive the store, since a back end may use them in place.
  WeightStore(Backend* backend, const WeightFiles* files, StoreOptions options);
  WeightStore(const WeightStore&) = delete;
  WeightStore& operator=(const WeightStore&) = delete;
  ~WeightStore();

  DType dtype() const { return options_.dtype; }
  size_t bytes() const { return matrix_bytes_ + tally_.vector_bytes; }
  const WeightTally& tally() const { return tally_; }
  bool is_random() const { return files_ == nullptr; }
  bool contains(std::string_view name) const;
  /// As it is stored. Empty for a tensor that is missing, and with random weights.
  std::vector<int64_t> shape(std::string_view name) const;

  /// The parts' rows, stacked.
  const Matrix* matrix(std::span<const Part> parts, int cols, Role role = Role::product);
  /// The same, for parts that list the rows of `count` experts, one expert after another.
  const Matrix* experts(std::span<const Part> parts, int cols, int count);
  /// A matrix that a family has worked out from values(), such as a reordered convolution. It stays plain.
  const Matrix* computed(std::span<const float> values, int cols, Role role = Role::exact);
  /// The head of a model that ties it to `table`. That is the table itself, unless an adapter tells the two apart.
  const Matrix* tied_head(const Matrix& table);
  /// A tensor's values on the host; `filler` throughout when the weights are random.
  std::vector<float> values(const Part& part, int cols, float filler);
  /// Puts a vector on the device.
  Tensor constant(std::span<const float> values);
  /// A bias for a router's ranks that leaves it only the reachable experts. Absent if all are.
  Tensor expert_barrier(int count, int chosen);

  /// Lets the checkpoint hold tensors whose names start like this.
  void ignore(std::string prefix);
  /// Refuses a checkpoint with a tensor that was neither used nor ignored.
  void finish();

 private:
  const Matrix* keep(std::unique_ptr<Matrix> matrix, int rows, int cols);
  WeightFormat plan(std::span<const Part> parts, int cols, Role role);
  void count(const WeightFormat& format, int rows, int cols);
  MatrixOptions options_for(Role role) const;
  const Matrix* random_matrix(std::span<const Part> parts, int cols, const WeightFormat& format, Role role);
  const Matrix* stored_matrix(std::span<const Part> parts, int cols, const WeightFormat& format, Role role);
  std::unique_ptr<Matrix> load_parts(std::span<const Part> parts, std::span<const WeightRows> views,
                                     const WeightFormat& format, Role role, std::shared_ptr<const void> memory);
  const Matrix* add_branches(const Matrix& base, const MatrixFit& fit);
  std::unique_ptr<Matrix> upload(std::span<const WeightRows> parts, const MatrixOptions& options,
                                 std::shared_ptr<const void> memory);
  void report(size_t stored_bytes);

  Backend* backend_;
  const WeightFiles* files_;
  StoreOptions options_;
  std::unique_ptr<Quantizer> quantizer_;
  std::unique_ptr<AdapterFitting> fitting_;
  std::vector<std::shared_ptr<const void>> borrowed_;  // host memory that matrices use
  std::vector<std::unique_ptr<Matrix>> matrices_;
  std::map<const Matrix*, Part> tables_;
  std::optional<Arena> vectors_;
  std::vector<std::string> ignored_;
  WeightTally tally_;
  size_t matrix_bytes_ = 0;
  size_t stored_bytes_copied_ = 0;
};

}  // namespace impasto

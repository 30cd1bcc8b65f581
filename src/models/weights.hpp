#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "models/pass.hpp"
#include "models/weight_store.hpp"

namespace impasto {

/// The tensors under one module of a checkpoint, such as "model.layers.3.".
class Weights {
 public:
  struct Output {
    std::string_view module;
    int size;
  };

  explicit Weights(WeightStore& store, std::string prefix = {}) : store_(&store), prefix_(std::move(prefix)) {}

  Weights operator/(std::string_view module) const { return Weights(*store_, path(module) + "."); }
  Weights operator/(int index) const { return *this / std::to_string(index); }
  /// The first of `prefixes` under which the tensor `name` is, or the very first. Exports differ in how they nest a
  /// model.
  Weights find(std::initializer_list<std::string_view> prefixes, std::string_view name) const;

  WeightStore& store() const { return *store_; }
  std::string path(std::string_view name) const { return prefix_ + std::string(name); }
  bool contains(std::string_view name) const { return store_->contains(path(name)); }
  void ignore(std::string_view name_prefix) const { store_->ignore(path(name_prefix)); }

  /// Several linear modules that read the same input, as one product.
  Linear linear(std::initializer_list<Output> outputs, int inputs, bool has_bias = false,
                Role role = Role::product) const;
  Linear router(std::string_view module, int experts, int inputs, Role role = Role::router) const;
  const Matrix* embedding(std::string_view module, int vocabulary, int width) const;

  /// The stored vector times `scale`, plus `offset`.
  Tensor vector(std::string_view name, int size, float scale = 1, float offset = 0) const;
  Norm rms_norm(std::string_view module, int size, float epsilon) const;

 private:
  WeightStore* store_;
  std::string prefix_;
};

}  // namespace impasto

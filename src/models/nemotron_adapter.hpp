#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "checkpoint/mapped_file.hpp"
#include "models/transformer.hpp"

namespace impasto {

/// Nemotron's LoRA for drafts: a low-rank addition to the o_proj of every layer.
class DraftAdapter {
 public:
  DraftAdapter(const std::filesystem::path& file, Backend& backend, std::span<const TransformerLayer> layers);

  /// Adds a layer's part to the leading rows of `x`: to those for which `is_draft`, a vector of 0s and 1s, says so.
  void add(Pass& pass, size_t layer, Tensor attended, Tensor is_draft, Tensor x) const;

 private:
  struct Pair {
    std::unique_ptr<Matrix> lora_a;
    std::unique_ptr<Matrix> lora_b;
  };

  MappedFile file_;  // the matrices may use it in place
  std::vector<Pair> layers_;
  Buffer scales_;  // for the other rows, and for drafts
};

}  // namespace impasto

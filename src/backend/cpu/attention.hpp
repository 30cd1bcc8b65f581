#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/cpu/packed_layer.hpp"
#include "backend/cpu/workers.hpp"

namespace impasto::cpu {

/// Attention over pages, in blocks of queries that share a key-value head.
///
/// A segment with few queries gives too few blocks to occupy the threads, so its context is cut into pieces whose
/// results are merged. The cuts depend on the context alone, and so results do not depend on the number of threads.
class Attention {
 public:
  Attention(Workers& workers, DType cache_dtype) : workers_(workers), cache_dtype_(cache_dtype) {}

  /// `layouts` are all of the program's.
  void run(const AttentionOp& op, std::span<const KvLayout> layouts);

 private:
  /// Queries are numbered row by row, and within a row by their place among the heads that share `kv_head`.
  struct Piece {
    int kv_head = 0;
    int first_query = 0;
    int queries = 0;
    int first_page = 0;
    int end_page = 0;
    int siblings = 1;                     ///< How many pieces the block was cut into. They stand together.
    int partial = 0;                      ///< With siblings, its first row of partial results.
    const Segment* with_sinks = nullptr;  ///< The segment, if this piece is to take its sinks too.
  };

  void store(const AttentionOp& op, const KvLayout& layout, bool rotates_queries);
  void rotate_and_store(const AttentionOp& op, const KvLayout& layout, int row, bool rotates_queries) const;
  void store_keys(const AttentionOp& op, const KvLayout& layout, int kv_head, int first_row) const;
  void store_packed(const AttentionOp& op, const KvLayout& layout, int kv_head, KvSide side) const;
  std::byte* encoded(const AttentionOp& op, int row, int kv_head, KvSide side = KvSide::keys) const;
  HeadPlace place_of(const AttentionOp& op, int kv_head) const;

  void plan(const AttentionOp& op, const KvLayout& layout);
  void attend(const AttentionOp& op, const KvLayout& layout, size_t index, float* scratch) const;
  void attend_block(const QueryBlock& block, int kv_head) const;
  void add_sinks(const QueryBlock& block, const Piece& piece, Rows scratch) const;
  void merge(const AttentionOp& op, const Piece& first) const;
  void finish(const float* sums, float total, int head_size, float* out) const;

  Workers& workers_;
  DType cache_dtype_;

  // Of the layout at hand.
  size_t layer_start_ = 0;             ///< In each page.
  std::optional<PackedLayer> packed_;  ///< Absent where the layer is plain.
  std::vector<Piece> pieces_;
  std::vector<int> cut_blocks_;  ///< The first piece of each block that has several.
  Scratch key_memory_;
  float* encoded_ = nullptr;  ///< The new keys, and the new values too if they are packed.
  Scratch sum_memory_;
  Scratch state_memory_;
  Rows partial_sums_;
  SoftmaxState* partial_states_ = nullptr;
};

}  // namespace impasto::cpu

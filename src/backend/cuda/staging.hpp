#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "backend/cuda/attention_plan.hpp"
#include "backend/cuda/memory.hpp"
#include "backend/cuda/stream.hpp"
#include "backend/sampling.hpp"

namespace impasto {
struct Input;
struct Program;
class TurboQuant;
}  // namespace impasto

namespace impasto::cuda {

/// Every number that launches depend on, besides a program's operations and inputs.
using Geometry = std::vector<size_t>;

/// The part of a program that changes from run to run, on its way to the device, and the summaries on their way back.
/// Each array has room to grow, so that its address stays the same for many runs.
class Staging {
 public:
  Staging(Allocator& allocator, Stream& stream);

  /// Plans the program into pinned memory. It launches nothing, and the rest of this class then refers to it.
  void prepare(const Program& program);
  const Geometry& geometry() const { return geometry_; }

  /// Launches the copy to the device. Later kernels may read what it brings without waiting.
  void send(const std::vector<Input>& inputs);

  /// `op` is the one in the program, and no copy.
  std::vector<StagedPart> attention(const AttentionOp& op) const;
  /// Whether any of the draws may need its filters.
  bool has_filters() const { return has_filters_; }
  const Draw* draws() const { return on_device<Draw>(draws_); }
  const Adjustment* adjustments() const { return on_device<Adjustment>(adjustments_); }
  /// In pinned memory: kernels write them straight to the host.
  RowSummary* summaries() const { return reinterpret_cast<RowSummary*>(summaries_.data()); }

 private:
  struct PlacedTables {
    size_t levels, midpoints, rotation;
  };

  /// An AttentionPlan, with offsets for arrays.
  struct PlacedAttention {
    AttentionShape shape;
    AttentionPath path;
    int splits;
    int tile_count;
    size_t pages, slots, visible, tiles;
    std::optional<size_t> sinks;
    std::optional<PlacedTables> key_tables, value_tables;
  };

  struct PlacedPart {
    const AttentionOp* op;
    size_t attention;  ///< Index into attentions_.
    int layer;
  };

  template <typename T>
  T* on_device(size_t offset) const {
    return reinterpret_cast<T*>(device_.data() + offset);
  }
  template <typename T>
  size_t append(const T& values);
  void add_attention(const AttentionOp& op, std::span<const KvLayout> layouts);
  void place(const AttentionShape& shape, const KvLayout& layout);
  PlacedTables place(const TurboQuant& turboquant);
  TurboQuantTables tables(const std::optional<PlacedTables>& placed) const;
  StagedPart staged(const PlacedPart& part) const;

  Stream& stream_;
  GrowingBuffer pinned_;  ///< The arrays, then the program's input bytes.
  GrowingBuffer device_;  ///< The arrays.
  GrowingBuffer summaries_;
  std::vector<std::byte> arrays_;
  std::vector<PlacedAttention> attentions_;
  std::vector<const AttentionOp*> first_stores_;  ///< By layer.
  std::vector<AttentionPart> found_parts_;        ///< Of the operation at hand.
  std::vector<PlacedPart> parts_;
  size_t progress_ = 0;  ///< One for each of those.
  size_t draws_ = 0;
  size_t adjustments_ = 0;
  bool has_filters_ = false;
  Geometry geometry_;
};

}  // namespace impasto::cuda

#include "backend/cuda/staging.hpp"

#include <algorithm>
#include <bit>

#include "backend/cuda/kernels/utility.hpp"
#include "backend/program.hpp"

namespace impasto::cuda {
namespace {

constexpr size_t kLeastArrayBytes = 512;

}  // namespace

Staging::Staging(Allocator& allocator, Stream& stream)
    : stream_(stream),
      pinned_(allocator, Place::pinned),
      device_(allocator, Place::device),
      summaries_(allocator, Place::pinned) {}

template <typename T>
size_t Staging::append(const std::vector<T>& values) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
  const size_t offset = arrays_.size();
  arrays_.insert(arrays_.end(), bytes.begin(), bytes.end());
  arrays_.resize(offset + std::bit_ceil(std::max(bytes.size(), kLeastArrayBytes)));
  geometry_.push_back(arrays_.size());
  return offset;
}

void Staging::place(const AttentionShape& shape, const KvLayout& layout) {
  const AttentionPlan plan = plan_attention(shape, layout, stream_.device());
  attentions_.push_back({shape, plan.path, plan.splits, static_cast<int>(plan.tiles.size()), append(layout.pages),
                         append(plan.slots), append(plan.visible), append(plan.tiles)});
  geometry_.insert(geometry_.end(),
                   {static_cast<size_t>(plan.path), static_cast<size_t>(plan.splits), plan.tiles.size()});
}

void Staging::prepare(const Program& program) {
  arrays_.clear();
  attentions_.clear();
  first_stores_.clear();
  attention_ops_.clear();
  geometry_.clear();
  for (const Op& op : program.ops) {
    const auto* attention = std::get_if<AttentionOp>(&op);
    if (attention == nullptr) continue;
    attention_ops_.push_back(attention);
    const auto layer = static_cast<size_t>(attention->layer);
    first_stores_.resize(std::max(first_stores_.size(), layer + 1));
    if (attention->k && first_stores_[layer] == nullptr) first_stores_[layer] = attention;
    const AttentionShape shape = AttentionShape::of(*attention);
    if (std::ranges::find(attentions_, shape, &PlacedAttention::shape) == attentions_.end()) {
      place(shape, program.layouts[shape.layout]);
    }
  }
  progress_ = append(std::vector<StoreProgress>(attention_ops_.size()));
  draws_ = append(program.draws);
  adjustments_ = append(program.adjustments);
  has_filters_ = std::ranges::any_of(program.draws, [](const Draw& draw) {
    return draw.draw_temperature > 0 && (draw.filters.top_k > 0 || draw.filters.top_p < 1 || draw.filters.min_p > 0);
  });
  geometry_.push_back(has_filters_ ? 1 : 0);

  device_.reserve(arrays_.size());
  summaries_.reserve(program.draws.size() * sizeof(RowSummary));
  std::byte* pinned = pinned_.reserve(arrays_.size() + program.input_bytes.size());
  std::ranges::copy(arrays_, pinned);
  std::ranges::copy(program.input_bytes, pinned + arrays_.size());
}

void Staging::send(const std::vector<Input>& inputs) {
  std::vector<Copy> copies{{device_.data(), pinned_.data(), arrays_.size()}};
  for (const Input& input : inputs) {
    copies.push_back(
        {static_cast<std::byte*>(input.target), pinned_.data() + arrays_.size() + input.offset, input.size});
  }
  stream_.fence();
  copy_all(stream_, copies);
  stream_.fence();
}

StagedAttention Staging::attention(const AttentionOp& op) const {
  const PlacedAttention& placed = *std::ranges::find(attentions_, AttentionShape::of(op), &PlacedAttention::shape);
  const AttentionOp* first_store = first_stores_[op.layer];
  return {placed.path,
          placed.splits,
          placed.tile_count,
          on_device<void*>(placed.pages),
          on_device<int>(placed.slots),
          on_device<SlotRange>(placed.visible),
          on_device<AttentionTile>(placed.tiles),
          on_device<StoreProgress>(progress_) + (std::ranges::find(attention_ops_, &op) - attention_ops_.begin()),
          first_store == nullptr || first_store == &op};
}

}  // namespace impasto::cuda

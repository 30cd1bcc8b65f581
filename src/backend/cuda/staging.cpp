#include "backend/cuda/staging.hpp"

#include <algorithm>
#include <bit>

#include "backend/cuda/kernels/utility.hpp"
#include "backend/kv_turboquant.hpp"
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
size_t Staging::append(const T& values) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
  const size_t offset = arrays_.size();
  arrays_.insert(arrays_.end(), bytes.begin(), bytes.end());
  arrays_.resize(offset + std::bit_ceil(std::max(bytes.size(), kLeastArrayBytes)));
  geometry_.push_back(arrays_.size());
  return offset;
}

Staging::PlacedTables Staging::place(const TurboQuant& turboquant) {
  return {append(turboquant.levels()), append(turboquant.midpoints()), append(turboquant.rotation())};
}

void Staging::place(const AttentionShape& shape, const KvLayout& layout) {
  const AttentionPlan plan = plan_attention(shape, layout, stream_.device());
  std::vector<void*> pages = layout.pages;
  for (void*& page : pages) page = static_cast<std::byte*>(page) + shape.skipped_bytes;
  attentions_.push_back({shape, plan.path, plan.splits, static_cast<int>(plan.tiles.size()), append(pages),
                         append(plan.slots), append(plan.visible), append(plan.tiles)});
  PlacedAttention& placed = attentions_.back();
  if (!plan.sinks.empty()) placed.sinks = append(plan.sinks);
  const KvFormat& format = shape.format;
  if (format.scheme == KvScheme::turboquant) {
    placed.key_tables = place(TurboQuant::of(KvSide::keys, shape.head_size, format.key_bits));
    placed.value_tables = place(TurboQuant::of(KvSide::values, shape.head_size, format.value_bits));
  }
  for (const int number : {static_cast<int>(plan.path), plan.splits, placed.tile_count, shape.is_merged ? 1 : 0,
                           placed.sinks ? 1 : 0, format.key_bits, format.value_bits, format.group}) {
    geometry_.push_back(number);
  }
}

void Staging::add_attention(const AttentionOp& op, std::span<const KvLayout> layouts) {
  const auto layer = static_cast<size_t>(op.layer);
  first_stores_.resize(std::max(first_stores_.size(), layer + 1));
  if (op.k && first_stores_[layer] == nullptr) first_stores_[layer] = &op;
  find_parts(op, layouts, found_parts_);
  geometry_.push_back(found_parts_.size());
  for (const AttentionPart& part : found_parts_) {
    const size_t index = std::ranges::find(attentions_, part.shape, &PlacedAttention::shape) - attentions_.begin();
    if (index == attentions_.size()) place(part.shape, layouts[part.shape.layout]);
    parts_.push_back({&op, index, part.layer});
    geometry_.insert(geometry_.end(), {index, static_cast<size_t>(part.layer)});
  }
}

void Staging::prepare(const Program& program) {
  arrays_.clear();
  attentions_.clear();
  first_stores_.clear();
  parts_.clear();
  geometry_.clear();
  for (const Op& op : program.ops) {
    if (const auto* attention = std::get_if<AttentionOp>(&op)) add_attention(*attention, program.layouts);
  }
  progress_ = append(std::vector<StoreProgress>(parts_.size()));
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

TurboQuantTables Staging::tables(const std::optional<PlacedTables>& placed) const {
  if (!placed) return {};
  return {on_device<float>(placed->levels), on_device<float>(placed->midpoints), on_device<float>(placed->rotation)};
}

StagedPart Staging::staged(const PlacedPart& part) const {
  const PlacedAttention& placed = attentions_[part.attention];
  const AttentionShape& shape = placed.shape;
  const AttentionOp* first_store = first_stores_[part.op->layer];
  StagedPart staged{
      .plan = {placed.path, placed.splits, placed.tile_count, on_device<void*>(placed.pages),
               on_device<int>(placed.slots), on_device<SlotRange>(placed.visible),
               on_device<AttentionTile>(placed.tiles), on_device<StoreProgress>(progress_) + (&part - parts_.data()),
               first_store == nullptr || first_store == part.op},
      .sinks = placed.sinks ? on_device<SlotRange>(*placed.sinks) : nullptr,
      .layer = part.layer,
      .is_merged = shape.is_merged};
  if (shape.format.is_packed()) {
    staged.packed = PackedPages::of(shape.format, shape.head_size, shape.dtype);
    staged.packed.keys.tables = tables(placed.key_tables);
    staged.packed.values.tables = tables(placed.value_tables);
  }
  return staged;
}

std::vector<StagedPart> Staging::attention(const AttentionOp& op) const {
  std::vector<StagedPart> parts;
  for (const PlacedPart& part : parts_) {
    if (part.op != &op) continue;
    parts.push_back(staged(part));
    parts.back().clears_idle_rows = parts.size() == 1;
  }
  return parts;
}

}  // namespace impasto::cuda

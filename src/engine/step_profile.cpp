#include "engine/step_profile.hpp"

#include <algorithm>
#include <set>

namespace impasto {
namespace {

size_t count_touched(Backend& backend, const ExpertsOp& op) {
  std::vector<int32_t> ids(op.ids.elements());
  backend.download(ids.data(), op.ids.data, ids.size() * sizeof(int32_t));
  return std::set(ids.begin(), ids.end()).size();
}

size_t visible_bytes(const AttentionOp& op, std::span<const KvLayout> layouts, DType cache_dtype) {
  size_t bytes = 0;
  for (int index = op.layout; index >= 0; index = layouts[index].next) {
    const KvLayout& layout = layouts[index];
    const size_t slot_bytes = op.kv_heads * layout.packing.format_of(op.layer).head_bytes(op.head_size, cache_dtype);
    for (const Segment& segment : layout.segments) {
      bytes += slot_bytes *
               (layout.visible[segment.first_row + segment.rows - 1].end - layout.visible[segment.first_row].first);
    }
  }
  return bytes;
}

}  // namespace

StepProfile profile_step(Backend& backend, const Pass& pass, std::span<const double> op_seconds) {
  const Program& program = pass.program();
  StepProfile profile;
  int expert_layers = 0;
  for (size_t index = 0; index < program.ops.size(); ++index) {
    const std::string_view name = pass.phases()[index];
    auto phase = std::ranges::find(profile.phases, name, &PhaseTime::name);
    if (phase == profile.phases.end()) phase = profile.phases.insert(phase, {std::string(name)});
    phase->seconds += op_seconds[index];

    const Op& op = program.ops[index];
    if (const auto* linear = std::get_if<LinearOp>(&op)) phase->bytes += linear->weight->bytes();
    if (const auto* mix = std::get_if<MixOp>(&op)) phase->bytes += mix->table->bytes();
    if (const auto* attention = std::get_if<AttentionOp>(&op)) {
      phase->bytes += visible_bytes(*attention, program.layouts, backend.cache_dtype());
    }
    if (const auto* experts = std::get_if<ExpertsOp>(&op)) {
      const size_t touched = count_touched(backend, *experts);
      phase->bytes += (experts->gate_up->bytes() + experts->down->bytes()) / experts->experts * touched;
      profile.experts_touched += static_cast<double>(touched);
      ++expert_layers;
    }
  }
  profile.experts_touched /= std::max(expert_layers, 1);
  return profile;
}

}  // namespace impasto

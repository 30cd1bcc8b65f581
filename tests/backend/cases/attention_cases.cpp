#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "backend/cases/builders.hpp"

namespace impasto::test {
namespace {

int pages_for(int slots) { return (slots + kPageSlots - 1) / kPageSlots; }

/// Stores random keys and values in every slot, so that a kernel that reads past its range finds something there.
Program fill_pages(Rig& rig, const AttentionShape& shape, const std::vector<void*>& pages) {
  const size_t distinct = shape.distinct_pages > 0 ? shape.distinct_pages : pages.size();
  const int slots = static_cast<int>(distinct) * kPageSlots;
  const int width = shape.kv_heads * shape.head_size;
  Program program;
  for (size_t first = 0; first < pages.size(); first += distinct) {
    if (first > 0) program.layouts.back().next = static_cast<int>(program.layouts.size());
    const auto some = std::span(pages).subspan(first, std::min(distinct, pages.size() - first));
    KvLayout layout{{some.begin(), some.end()}, std::vector<int>(slots, -1), {{0, 1}}, {}, shape.packing};
    std::iota(layout.slots.begin(), layout.slots.begin() + std::ssize(some) * kPageSlots, 0);
    program.layouts.push_back(layout);
  }
  program.layouts.front().segments = {{0, 1}};
  for (int layer = 0; layer < shape.layers; ++layer) {
    program.ops.emplace_back(AttentionOp{.q = rig.updated("q", rig.activation(), 1, width),
                                         .k = rig.updated("k", rig.activation(), slots, width),
                                         .v = rig.updated("v", rig.activation(), slots, width),
                                         .heads = shape.kv_heads,
                                         .kv_heads = shape.kv_heads,
                                         .head_size = shape.head_size,
                                         .layer = layer,
                                         .out = rig.output("out", rig.activation(), 1, width)});
  }
  return program;
}

int cached_in_round(const AttentionShape& shape, int cached, int round) {
  if (shape.stepping) return std::max(0, cached - (kRounds - 1 - round));
  return std::array{cached * 7 / 8, cached / 3, cached}[round];
}

/// What the token at `position` sees, counted from its sequence's first slot.
SlotRange visible_from(const AttentionShape& shape, const Sequence& sequence, int position) {
  constexpr int kBlock = 12;
  const int length = sequence.cached + sequence.rows;
  const bool causal = shape.pattern == Pattern::causal ||
                      (shape.pattern == Pattern::rolling && position < sequence.cached + sequence.rows / 3);
  int end = causal ? position + 1 : length;
  if (shape.pattern == Pattern::block_causal) end = std::min(length, (position / kBlock + 1) * kBlock);
  return {shape.window > 0 ? std::max(0, position + 1 - shape.window) : 0, end};
}

void append_sequence(Batch& batch, const AttentionShape& shape, const Sequence& sequence,
                     std::span<void* const> pages) {
  KvLayout& layout = batch.layout;
  const auto base = static_cast<int>(layout.pages.size()) * kPageSlots;
  const auto first_row = static_cast<int>(layout.visible.size());
  const int length = sequence.cached + sequence.rows;
  layout.pages.insert(layout.pages.end(), pages.begin(), pages.begin() + pages_for(length));
  const int committed = shape.pattern == Pattern::rolling ? sequence.rows / 3 : 0;
  const SlotRange sinks{base, base + shape.sinks};
  if (committed > 0) layout.segments.push_back({first_row, committed, sinks});
  layout.segments.push_back({first_row + committed, sequence.rows - committed, sinks});
  for (int position = sequence.cached; position < length; ++position) {
    const SlotRange range = visible_from(shape, sequence, position);
    layout.visible.push_back({base + range.first, base + range.end});
    layout.slots.push_back(base + position);
    batch.positions.push_back(position);
  }
}

Rope make_rope(Rig& rig, Rotation rotation, int head_size) {
  if (rotation == Rotation::none) return {};
  const int pair_distance = rotation == Rotation::short_pairs ? head_size / 4 : head_size / 2;
  std::vector<float> frequencies(rotation == Rotation::partial ? head_size / 8 : pair_distance);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = std::pow(1e4F, -static_cast<float>(i) / static_cast<float>(pair_distance));
  }
  return {rig.input("frequencies", DType::f32, 1, frequencies), pair_distance, rotation == Rotation::whole ? 1 : 1.2F};
}

/// Gives `op` tensors of their own, or with Placement::sliced the three parts of one projection.
void add_operands(Rig& rig, const AttentionShape& shape, int rows, AttentionOp& op) {
  const int q_width = shape.heads * shape.head_size;
  const int kv_width = shape.kv_heads * shape.head_size;
  constexpr float kDeviation = 1.4F;
  if (shape.placement == Placement::sliced) {
    const Tensor qkv = rig.updated("qkv", rig.activation(), rows, q_width + 2 * kv_width, kDeviation);
    op.q = qkv.col_slice(0, q_width);
    op.k = qkv.col_slice(q_width, kv_width);
    op.v = qkv.col_slice(q_width + kv_width, kv_width);
  } else {
    op.q = rig.updated("q", rig.activation(), rows, q_width, kDeviation);
    op.k = rig.updated("k", rig.activation(), rows + shape.extra_keys, kv_width, kDeviation);
    op.v = rig.updated("v", rig.activation(), rows + shape.extra_keys, kv_width, kDeviation);
  }
  if (shape.keys == Keys::also_values) op.v = op.k;
  if (shape.keys == Keys::none) op.k = op.v = {};
  if (shape.query_scales) op.query_scales = rig.input("query_scales", DType::f32, 1, rows, 0.3F, 1.2F);
  op.out = rig.output("out", rig.activation(), rows, q_width);
}

void add(std::vector<Case>& table, std::string_view name, const AttentionShape& shape) {
  table.push_back({fmt::format("attention/{}/{}{}", name, describe(shape), suffix_of(shape.placement)),
                   [shape](Rig& rig) { return make_attention(rig, shape); }});
}

void add_head_shapes(std::vector<Case>& table) {
  constexpr std::array<std::array<int, 3>, 10> kHeads{{{3, 1, 8},
                                                       {4, 2, 16},
                                                       {7, 1, 32},
                                                       {9, 3, 64},
                                                       {2, 2, 72},
                                                       {3, 1, 96},
                                                       {4, 2, 128},
                                                       {7, 1, 128},
                                                       {2, 1, 256},
                                                       {8, 1, 512}}};
  for (const auto& [heads, kv_heads, size] : kHeads) {
    add(table, "decode", {heads, kv_heads, size, {{150, 1}}});
    add(table, "prefill",
        {.heads = heads, .kv_heads = kv_heads, .head_size = size, .sequences = {{0, 70}}, .qk_norm = NormKind::rms});
    add(table, "mixed",
        {.heads = heads,
         .kv_heads = kv_heads,
         .head_size = size,
         .sequences = {{70, 1}, {40, 19}, {0, 3}},
         .pattern = Pattern::bidirectional,
         .padding = 2,
         .placement = Placement::sliced});
  }
}

void add_decoding(std::vector<Case>& table) {
  for (const int cached : {0, 1, 33, 64, 65, 129, 513, 1025}) {
    add(table, "step", {.heads = 4, .kv_heads = 2, .head_size = 64, .sequences = {{cached, 1}}, .stepping = true});
  }
  add(table, "decode",
      {.heads = 2, .kv_heads = 1, .head_size = 128, .sequences = {{4999, 1}}, .qk_norm = NormKind::rms});
  add(table, "decode",
      {.heads = 16,
       .kv_heads = 8,
       .head_size = 128,
       .sequences = {{300, 1}},
       .qk_norm = NormKind::rms,
       .placement = Placement::sliced});
  add(table, "decode", {15, 5, 64, {{600, 1}, {2, 1}, {63, 1}}});
  add(table, "draft", {8, 1, 64, {{2100, 4}}});
  std::vector<Sequence> crowd(29);
  for (size_t i = 0; i < crowd.size(); ++i) crowd[i].cached = static_cast<int>(i * 37 % 140);
  add(table, "decode", {.heads = 6, .kv_heads = 2, .head_size = 32, .sequences = crowd, .padding = 3});
}

/// Each variation is tried on one row and on many, which take different kernels.
void add_variations(std::vector<Case>& table, const AttentionShape& base) {
  const auto vary = [&](std::string_view name, void (*change)(AttentionShape&)) {
    AttentionShape shape = base;
    change(shape);
    add(table, name, shape);
  };
  vary("window_1", [](AttentionShape& s) { s.window = 1; });
  vary("window_50", [](AttentionShape& s) { s.window = 50; });
  vary("block_causal", [](AttentionShape& s) { s.pattern = Pattern::block_causal; });
  vary("rolling", [](AttentionShape& s) { s.pattern = Pattern::rolling; });
  vary("padded", [](AttentionShape& s) { s.padding = 7; });
  vary("values_are_keys", [](AttentionShape& s) {
    s.keys = Keys::also_values;
    s.qk_norm = NormKind::rms;
    s.v_norm = NormKind::bare;
  });
  vary("value_norm", [](AttentionShape& s) { s.v_norm = NormKind::rms; });
  vary("no_keys", [](AttentionShape& s) { s.keys = Keys::none; });
  vary("more_keys", [](AttentionShape& s) { s.extra_keys = 37; });
  vary("no_rope", [](AttentionShape& s) { s.rotation = Rotation::none; });
  vary("partial_rope", [](AttentionShape& s) { s.rotation = Rotation::partial; });
  vary("short_rope", [](AttentionShape& s) { s.rotation = Rotation::short_pairs; });
  vary("query_scales", [](AttentionShape& s) { s.query_scales = true; });
  vary("layers", [](AttentionShape& s) { s.layers = 3; });
  vary("plain", [](AttentionShape& s) { s.placement = Placement::unaligned; });
}

void add_canvases(std::vector<Case>& table) {
  add(table, "fewer_keys", {.heads = 4, .kv_heads = 2, .head_size = 32, .sequences = {{30, 20}}, .extra_keys = -9});
  add(table, "tiny", {2, 1, 2, {{3, 2}}});
  add(table, "prefill", {3, 1, 64, {{100, 300}}});
  add(table, "prefill", {2, 1, 128, {{700, 130}, {0, 65}}});
  add(table, "sliding_canvas",
      {.heads = 2,
       .kv_heads = 1,
       .head_size = 256,
       .sequences = {{400, 256}},
       .pattern = Pattern::bidirectional,
       .window = 200,
       .qk_norm = NormKind::rms,
       .v_norm = NormKind::bare});
  add(table, "global_canvas",
      {.heads = 8,
       .kv_heads = 1,
       .head_size = 512,
       .sequences = {{300, 48}},
       .pattern = Pattern::rolling,
       .keys = Keys::also_values,
       .rotation = Rotation::partial,
       .qk_norm = NormKind::rms,
       .v_norm = NormKind::bare});
}

/// More tiles than a GPU has room for at once, rings of pages that wrap many times, and both in one pass.
void add_crowds(std::vector<Case>& table) {
  std::vector<Sequence> crowd(36);
  for (size_t i = 0; i < crowd.size(); ++i) crowd[i].cached = static_cast<int>(i * 37 % 100);
  crowd[3] = {700, 1};
  crowd[7] = {20, 45};
  add(table, "crowd", {.heads = 16, .kv_heads = 8, .head_size = 64, .sequences = crowd, .padding = 3});
  add(table, "crowd",
      {.heads = 8,
       .kv_heads = 2,
       .head_size = 128,
       .sequences = {{900, 1}, {64, 1}, {0, 1}, {127, 1}, {300, 1}, {1, 1}, {63, 1}},
       .padding = 2,
       .qk_norm = NormKind::rms,
       .stepping = true});
  add(table, "many_tiles",
      {.heads = 48,
       .kv_heads = 2,
       .head_size = 256,
       .sequences = {{70, 180}},
       .window = 100,
       .qk_norm = NormKind::rms});
  add(table, "long_draft", {.heads = 3, .kv_heads = 1, .head_size = 256, .sequences = {{2500, 3}}, .window = 2300});
  add(table, "long_draft",
      {.heads = 2, .kv_heads = 1, .head_size = 512, .sequences = {{1700, 5}}, .pattern = Pattern::block_causal});
  add(table, "long_draft", {2, 1, 64, {{4500, 2}}});
}

}  // namespace

std::string describe(const AttentionShape& shape) {
  std::string sequences;
  for (const Sequence& each : shape.sequences) sequences += fmt::format("_{}+{}", each.cached, each.rows);
  if (shape.sequences.size() > 4) sequences = fmt::format("_{}_sequences", shape.sequences.size());
  return fmt::format("{}over{}x{}{}", shape.heads, shape.kv_heads, shape.head_size, sequences);
}

Batch make_batch(Rig& rig, const AttentionShape& shape) {
  std::vector<int> first_pages{0};
  int rows = shape.padding;
  for (const Sequence& each : shape.sequences) {
    first_pages.push_back(first_pages.back() + pages_for(each.cached + each.rows));
    rows += each.rows;
  }
  const std::vector<void*> pages = rig.pages(
      first_pages.back(), packed_page_bytes(shape.packing, shape.layers, shape.kv_heads, shape.head_size, rig.cache()),
      [&](const std::vector<void*>& fresh) { return fill_pages(rig, shape, fresh); });

  // The sequences change places from round to round, and in the second round one gives way to padding.
  const size_t count = shape.sequences.size();
  Batch batch;
  for (size_t i = rig.round() == 1 && count > 1 ? 1 : 0; i < count; ++i) {
    const size_t index = (i + rig.round()) % count;
    const Sequence& sequence = shape.sequences[index];
    append_sequence(batch, shape, {cached_in_round(shape, sequence.cached, rig.round()), sequence.rows},
                    std::span(pages).subspan(first_pages[index]));
  }
  KvLayout& layout = batch.layout;
  layout.packing = shape.packing;
  layout.visible.resize(rows, {0, 1});
  layout.slots.resize(rows, -1);
  batch.positions.resize(rows);
  for (int slot = 0; slot < shape.extra_keys; ++slot) {
    layout.slots.push_back(slot < layout.slots[0] ? slot : -1);
    batch.positions.push_back(100000 + slot);  // far enough to show an inexact sine
  }
  layout.slots.resize(shape.keys == Keys::none ? 0 : rows + shape.extra_keys);
  return batch;
}

AttentionOp make_attention_settings(Rig& rig, const AttentionShape& shape) {
  return {.heads = shape.heads,
          .kv_heads = shape.kv_heads,
          .head_size = shape.head_size,
          .q_norm = make_norm(rig, shape.qk_norm, shape.head_size),
          .k_norm = make_norm(rig, shape.qk_norm, shape.head_size),
          .v_norm = make_norm(rig, shape.v_norm, shape.head_size),
          .rope = make_rope(rig, shape.rotation, shape.head_size),
          .scale = 1 / std::sqrt(static_cast<float>(shape.head_size))};
}

Program make_attention(Rig& rig, const AttentionShape& shape) {
  const Batch batch = make_batch(rig, shape);
  Program program{.layouts = {KvLayout{}, batch.layout}};
  rig.place(shape.placement);
  for (int layer = shape.layers - 1; layer >= 0; --layer) {
    AttentionOp op = make_attention_settings(rig, shape);
    add_operands(rig, shape, static_cast<int>(batch.layout.visible.size()), op);
    if (op.rope.frequencies) op.positions = rig.indices("positions", batch.positions);
    op.layout = 1;
    op.layer = layer;
    program.ops.emplace_back(op);
  }
  return program;
}

void add_attention_cases(std::vector<Case>& table) {
  add_head_shapes(table);
  add_decoding(table);
  add_variations(table, {4, 2, 64, {{140, 1}}});
  add_variations(table, {2, 1, 64, {{90, 75}, {5, 9}}});
  add_canvases(table);
  add_crowds(table);
}

}  // namespace impasto::test

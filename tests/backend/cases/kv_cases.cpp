// Attention over packed pages, with sinks, and over chains of layouts.

#include <array>

#include <fmt/core.h>

#include "backend/cases/builders.hpp"

namespace impasto::test {
namespace {

constexpr int kSinks = 4;
constexpr KvFormat kFourBits = KvFormat::uniform(4, 64);
constexpr KvFormat kThreeAndAHalfBits = KvFormat::turboquant(3, 4);

std::string label_of(const KvFormat& format) {
  if (format.scheme == KvScheme::uniform) return fmt::format("uniform{}by{}", format.key_bits, format.group);
  return format.is_packed() ? fmt::format("turbo{}and{}", format.key_bits, format.value_bits) : "plain";
}

std::string case_name(std::string_view name, const AttentionShape& shape) {
  return fmt::format("kv/{}/{}/{}", name, label_of(shape.packing.format), describe(shape));
}

AttentionShape packed(AttentionShape shape, const KvFormat& format) {
  shape.packing = KvPacking::of(format, shape.layers, shape.layers > 1);
  return shape;
}

void add(std::vector<Case>& table, std::string_view name, const AttentionShape& shape, Use use = Use::check) {
  table.push_back({case_name(name, shape), [shape](Rig& rig) { return make_attention(rig, shape); }, use});
}

/// On one row and on many, which take different kernels.
void add_both(std::vector<Case>& table, std::string_view name, AttentionShape shape, Use use = Use::check) {
  shape.sequences = {{140, 1}};
  add(table, name, shape, use);
  shape.sequences = {{50, 37}, {5, 2}};
  add(table, name, shape, use);
}

void add_formats(std::vector<Case>& table) {
  for (const int size : {64, 128}) {
    const AttentionShape shape{.heads = 2, .kv_heads = 1, .head_size = size};
    for (const int bits : {2, 3, 4, 5, 6, 8}) {
      add_both(table, "bits", packed(shape, KvFormat::uniform(bits, bits % 2 == 0 ? 64 : 32)), Use::check_once);
    }
    for (const int bits : {1, 3, 5, 7}) {
      add_both(table, "bits", packed(shape, KvFormat::turboquant(bits, bits + 1)), Use::check_once);
    }
    add_both(table, "bits", packed(shape, KvFormat::turboquant(8, 3)), Use::check_once);
  }
}

void add_head_shapes(std::vector<Case>& table) {
  constexpr std::array<std::array<int, 4>, 7> kHeadsAndGroups{{{3, 1, 6, 0},
                                                               {4, 2, 16, 16},
                                                               {9, 3, 64, 16},
                                                               {2, 1, 96, 48},
                                                               {7, 1, 128, 128},
                                                               {2, 1, 256, 64},
                                                               {2, 1, 512, 128}}};
  for (const auto& [heads, kv_heads, size, group] : kHeadsAndGroups) {
    const AttentionShape shape{.heads = heads, .kv_heads = kv_heads, .head_size = size, .qk_norm = NormKind::rms};
    const Use use = size > 128 ? Use::check_once : Use::check;
    add_both(table, "heads", packed(shape, kThreeAndAHalfBits), use);
    if (group > 0) add_both(table, "heads", packed(shape, KvFormat::uniform(size == 96 ? 5 : 8, group)), use);
  }
}

void add_variations(std::vector<Case>& table, const KvFormat& format) {
  const auto vary = [&](std::string_view name, void (*change)(AttentionShape&)) {
    AttentionShape shape{.heads = 4, .kv_heads = 2, .head_size = 64, .window = 30, .sinks = kSinks};
    change(shape);
    add_both(table, name, packed(shape, format), Use::check_once);
  };
  vary("window_1", [](AttentionShape& s) { s.window = 1; });
  vary("block_causal", [](AttentionShape& s) { s.pattern = Pattern::block_causal; });
  vary("rolling", [](AttentionShape& s) { s.pattern = Pattern::rolling; });
  vary("values_are_keys", [](AttentionShape& s) {
    s.keys = Keys::also_values;
    s.v_norm = NormKind::bare;
  });
  vary("no_keys", [](AttentionShape& s) { s.keys = Keys::none; });
  vary("more_keys", [](AttentionShape& s) { s.extra_keys = 37; });
  vary("partial_rope", [](AttentionShape& s) { s.rotation = Rotation::partial; });
  vary("query_scales", [](AttentionShape& s) { s.query_scales = true; });
  vary("layers", [](AttentionShape& s) { s.layers = 3; });
  vary("unaligned", [](AttentionShape& s) { s.placement = Placement::unaligned; });

  // The first rows of this prefill have their sinks within their own range.
  add(table, "sinks",
      packed({.heads = 2,
              .kv_heads = 1,
              .head_size = 128,
              .sequences = {{0, 100}, {200, 1}},
              .window = 20,
              .sinks = kSinks,
              .padding = 3},
             format));
  add(table, "step",
      packed({.heads = 4,
              .kv_heads = 2,
              .head_size = 64,
              .sequences = {{65, 1}, {16, 1}},
              .window = 62,
              .sinks = kSinks,
              .padding = 2,
              .stepping = true},
             format));
  add(table, "long",
      packed({.heads = 4, .kv_heads = 1, .head_size = 64, .sequences = {{2500, 3}}, .window = 2300, .sinks = kSinks},
             format),
      Use::check_once);
  add(table, "long", packed({2, 1, 64, {{900, 70}}}, format), Use::check_once);
}

/// Every layout of the chain stores all rows, and they take turns at the segments.
Program make_chain(Rig& rig, const AttentionShape& shape, const std::vector<KvFormat>& formats) {
  Program program = make_attention(rig, shape);
  const std::vector<Segment> segments = program.layouts.back().segments;
  for (const KvFormat& format : formats) {
    program.layouts.back().next = static_cast<int>(program.layouts.size());
    program.layouts.push_back(make_batch(rig, packed(shape, format)).layout);
  }
  const std::span chain = std::span(program.layouts).last(formats.size() + 1);
  for (KvLayout& layout : chain) layout.segments.clear();
  for (size_t i = 0; i < segments.size(); ++i) chain[(i + rig.round()) % chain.size()].segments.push_back(segments[i]);
  program.layouts.front().next = 1;  // An empty layout leads the chain.
  for (Op& op : program.ops) std::get<AttentionOp>(op).layout = 0;
  return program;
}

void add_chains(std::vector<Case>& table) {
  const std::array<std::vector<Sequence>, 3> batches{
      {{{70, 1}}, {{70, 1}, {3, 1}, {90, 2}}, {{10, 40}, {70, 1}, {0, 5}, {20, 1}}}};
  for (const std::vector<Sequence>& sequences : batches) {
    const AttentionShape shape{
        .heads = 2, .kv_heads = 1, .head_size = 64, .sequences = sequences, .padding = 2, .layers = 2};
    table.push_back({case_name("chain", shape),
                     [shape](Rig& rig) { return make_chain(rig, shape, {kThreeAndAHalfBits, kFourBits}); }});
  }
}

void add_timings(std::vector<Case>& table) {
  constexpr std::array kFormats{KvFormat{}, KvFormat::uniform(8, 64), kFourBits, kThreeAndAHalfBits};
  const auto time = [&](std::string_view name, AttentionShape shape) {
    shape.qk_norm = NormKind::rms;
    shape.placement = Placement::sliced;
    shape.distinct_pages = 2;
    for (const KvFormat& format : kFormats) {
      table.push_back({fmt::format("long-context/{}/{}/{}", name, describe(shape), label_of(format)),
                       [shape = packed(shape, format)](Rig& rig) { return make_attention(rig, shape); }, Use::timing});
    }
  };
  for (const int cached : {8192, 32768}) time("decode", {16, 8, 128, {{cached, 1}}});
  time("decode", {15, 5, 64, {{32768, 1}}});
  time("decode", {16, 2, 512, {{32768, 1}}});
  time("draft", {16, 8, 128, {{32768, 8}}});
  time("prefill", {16, 8, 128, {{8192, 512}}});
  time("sinks",
       {.heads = 16, .kv_heads = 8, .head_size = 128, .sequences = {{8192, 1}}, .window = 4092, .sinks = kSinks});
}

}  // namespace

void add_kv_cases(std::vector<Case>& table) {
  add_formats(table);
  add_head_shapes(table);
  for (const KvFormat& format : {KvFormat{}, kFourBits, kThreeAndAHalfBits}) add_variations(table, format);
  add_chains(table);
  add_timings(table);
}

}  // namespace impasto::test

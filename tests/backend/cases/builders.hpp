#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backend/cases/cases.hpp"

// The parts of the table, and the shapes from which both checked and timed cases are built.

namespace impasto::test {

void add_row_cases(std::vector<Case>& table);
void add_product_cases(std::vector<Case>& table);
void add_attention_cases(std::vector<Case>& table);
void add_kv_cases(std::vector<Case>& table);
void add_expert_cases(std::vector<Case>& table);
void add_sampling_cases(std::vector<Case>& table);
void add_program_cases(std::vector<Case>& table);
void add_packed_cases(std::vector<Case>& table);
void add_timing_cases(std::vector<Case>& table);

/// The end of a case's name: nothing, "/sliced" or "/unaligned".
const char* suffix_of(Placement placement);

enum class NormKind : uint8_t { none, bare, rms, layer };

Norm make_norm(Rig& rig, NormKind kind, int width);

struct LinearForm {
  NormKind norm = NormKind::none;
  bool bias = false;
  Activation activation = Activation::none;
  bool gated = false;
  bool accumulate = false;
  bool narrow_in = false;  ///< Of the activation type, and not f32.
  bool narrow_out = false;
};

LinearOp make_linear(Rig& rig, int rows, const Matrix* weight, const LinearForm& form);
MixOp make_mix(Rig& rig, int rows, const Matrix* table);

struct Sequence {
  int cached = 0;  ///< In the last round; earlier rounds have fewer.
  int rows = 1;
};

enum class Pattern : uint8_t {
  causal,
  block_causal,
  bidirectional,
  rolling,  ///< A causal segment, then a bidirectional one that sees it.
};

enum class Keys : uint8_t { own, also_values, none };
enum class Rotation : uint8_t { none, whole, partial, short_pairs };

struct AttentionShape {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  std::vector<Sequence> sequences;
  Pattern pattern = Pattern::causal;
  int window = 0;
  int sinks = 0;
  int padding = 0;
  int extra_keys = 0;  ///< Key rows beyond the query rows; may be negative.
  Keys keys = Keys::own;
  Rotation rotation = Rotation::whole;
  NormKind qk_norm = NormKind::none;
  NormKind v_norm = NormKind::none;
  bool query_scales = false;
  int layers = 1;
  KvPacking packing;
  int distinct_pages = 0;  ///< If not 0, the cache repeats after so many, which is quicker to set up.
  bool stepping = false;   ///< The context grows by one token per round, and not by leaps.
  Placement placement = Placement::dense;
};

struct Batch {
  KvLayout layout;
  std::vector<int> positions;
};

/// The heads and the sequences, for a case's name.
std::string describe(const AttentionShape& shape);
/// Lays out this round's rows over a cache that already holds keys and values in every layer.
Batch make_batch(Rig& rig, const AttentionShape& shape);
/// Leaves q, k, v, positions and out to the caller.
AttentionOp make_attention_settings(Rig& rig, const AttentionShape& shape);
Program make_attention(Rig& rig, const AttentionShape& shape);

struct ExpertsShape {
  int rows = 0;
  int width = 0;
  int inner = 0;
  int experts = 0;
  int chosen = 0;
  int unused = 0;       ///< Experts that get no row.
  bool skewed = false;  ///< A few experts get most rows.
  NormKind norm = NormKind::rms;
  Activation activation = Activation::silu;
  bool accumulate = false;
  bool in_place = false;
  Placement placement = Placement::dense;
};

/// Leaves in, ids, weights and out to the caller.
ExpertsOp make_experts_settings(Rig& rig, const ExpertsShape& shape);
Program make_experts(Rig& rig, const ExpertsShape& shape);
/// Gives `settings` outputs for `chosen` experts per row of its logits.
RouteOp make_route(Rig& rig, RouteOp settings, int chosen);

}  // namespace impasto::test

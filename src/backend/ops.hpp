#pragma once

#include <cstdint>

#include "core/tensor.hpp"

// The operations of a language model's pass; program.hpp lists all that a back end implements. Each is a plain value
// that can be compared, so a back end can recognize a program it has run before.
//
// Tensors are in the back end's memory and may be slices of wider ones. One marked f32 or i32 has that type; any other
// is f32 or the back end's activation type, at the caller's choice. Sums and nonlinearities are computed in float32.
// Outputs do not overlap inputs, except where it says so. No operation writes positions or rotary frequencies, so a
// kernel may read those before the one ahead of it has finished.

namespace impasto {

class Matrix;

enum class Activation : uint8_t { none, silu, gelu_tanh };

/// RMSNorm of a row, x / sqrt(mean(x^2) + epsilon) * weight + bias, or LayerNorm when centered.
/// The default value leaves the row as it is.
struct Norm {
  bool enabled = false;
  float epsilon = 0;
  Tensor weight;  ///< f32 vector, optional.
  Tensor bias;    ///< f32 vector, optional.
  bool centered = false;

  static Norm rms(float epsilon, Tensor weight = {}) { return {true, epsilon, weight}; }
  static Norm layer(float epsilon, Tensor weight, Tensor bias) { return {true, epsilon, weight, bias, true}; }
  bool operator==(const Norm&) const = default;
};

/// out[r] = table[ids[r]] * scale, or zeros where the id is negative.
struct EmbedOp {
  const Matrix* table = nullptr;
  Tensor ids;  ///< i32 vector.
  float scale = 1;
  Tensor out;  ///< f32.

  bool operator==(const EmbedOp&) const = default;
};

/// out[to[i]] = in[from[i]] for each i. An absent index vector counts 0, 1, 2...; one of the two is present.
/// A negative `from` gives zeros, and a negative `to` writes nothing. Rows that nothing names keep their values.
struct CopyRowsOp {
  Tensor in;    ///< f32.
  Tensor from;  ///< i32 vector.
  Tensor to;    ///< i32 vector.
  Tensor out;   ///< f32.

  bool operator==(const CopyRowsOp&) const = default;
};

/// out[r] = (norm(in[r]) + addend[r]) * scales[scale_index[r]]. `out` may be `in` or `addend`.
struct NormOp {
  Tensor in;  ///< f32.
  Norm norm;
  Tensor addend;       ///< f32, optional.
  Tensor scales;       ///< f32 vector, optional.
  Tensor scale_index;  ///< i32 vector; all zeros when absent.
  Tensor out;

  bool operator==(const NormOp&) const = default;
};

enum class Combination : uint8_t {
  product,       ///< a * b.
  gated_update,  ///< With (g, c) the halves of b, which is twice as wide: sigmoid(g) a + (1 - sigmoid(g)) silu(c).
  capped_sum,    ///< Per row, with r = rms(a) / 2: a + b r / sqrt(rms(b)^2 + r^2 + 1e-12).
};

/// Element by element on f32 tensors. `out` may be `a`.
struct CombineOp {
  Combination how = Combination::product;
  Tensor a;
  Tensor b;
  Tensor out;

  bool operator==(const CombineOp&) const = default;
};

/// y = norm(in) weight^T + bias, then out = activation(y).
/// When gated, y is twice as wide as `out`, and out = activation(first half) * second half.
struct LinearOp {
  Tensor in;  ///< f32 when there is a norm.
  Norm norm;
  const Matrix* weight = nullptr;
  Tensor bias;  ///< f32 vector, optional.
  Activation activation = Activation::none;
  bool gated = false;
  bool accumulate = false;  ///< Adds to `out`, which is then f32. Not with an activation or a gate.
  Tensor out;

  bool operator==(const LinearOp&) const = default;
};

/// out = shares table * scale: each row is a mixture of the table's rows, such as an expected embedding.
struct MixOp {
  Tensor shares;  ///< The activation type.
  const Matrix* table = nullptr;
  float scale = 1;
  Tensor out;  ///< f32.

  bool operator==(const MixOp&) const = default;
};

/// Rotary positions. Elements i and i + pair_distance of a head turn by the float32 product of the row's position and
/// frequencies[i], and are then multiplied by `amplitude`. Elements with no frequency are left as they are.
struct Rope {
  Tensor frequencies;  ///< f32 vector, no longer than pair_distance. Absent for no rotation.
  int pair_distance = 0;
  float amplitude = 1;

  bool operator==(const Rope&) const = default;
};

/// Attention over paged keys and values, with grouped queries. In order:
///   1. Each head of q, k and v goes through its norm, and q and k through `rope`.
///   2. The rows of k and v are stored at the layout's slots.
///   3. Each row of q attends to the slots that the layout gives it, with scores q.k * scale * query_scales[row].
/// Rows of `out` outside every segment become zeros. q, k and v may be overwritten.
struct AttentionOp {
  Tensor q;  ///< [rows, heads * head_size]. q, k, v and out are of the activation type.
  Tensor k;  ///< [any rows, kv_heads * head_size]. Absent, with v, for a layer that reads another layer's cache.
  Tensor v;  ///< May be k itself.
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;  ///< Even, and at most kMostHeadSize.
  Norm q_norm;        ///< These three are RMSNorms with no bias.
  Norm k_norm;
  Norm v_norm;
  Rope rope;
  Tensor positions;  ///< i32 vector, for the rows of q and k alike. Needed only with `rope`.
  float scale = 1;
  Tensor query_scales;  ///< f32 vector, optional.
  int layout = 0;       ///< Index into Program::layouts.
  int layer = 0;        ///< Which of the layers in each page.
  Tensor out;

  bool operator==(const AttentionOp&) const = default;
};

inline constexpr int kMostHeadSize = 512;
inline constexpr int kMostExperts = 512;
inline constexpr int kMostChosenExperts = 16;

/// Chooses ids.cols experts per row, best first and the lower id on ties. Even a row of NaNs gets distinct valid ids.
///   score = softmax(logits) or sigmoid(logits); rank = score + rank_bias.
///   With groups > 1, only the `kept_groups` runs of experts whose two best ranks sum highest are eligible.
///   weight = score, divided by (the chosen scores' sum + 1e-20) if `renormalize`, times scale and expert_scales[id].
struct RouteOp {
  Tensor logits;  ///< f32 [rows, experts].
  bool sigmoid = false;
  Tensor rank_bias;  ///< f32 vector, optional.
  int groups = 1;
  int kept_groups = 1;
  bool renormalize = true;
  float scale = 1;
  Tensor expert_scales;  ///< f32 vector, optional.
  Tensor ids;            ///< i32 [rows, chosen], dense.
  Tensor weights;        ///< f32 [rows, chosen], dense.

  bool operator==(const RouteOp&) const = default;
};

/// out[r] = the sum over j of weights[r, j] * down_e(activation(gate_e(x)) * up_e(x)), with e = ids[r, j] and
/// x = norm(in[r]).
struct ExpertsOp {
  Tensor in;  ///< f32.
  Norm norm;
  int experts = 0;
  const Matrix* gate_up = nullptr;  ///< Expert after expert: its gate rows, then its up rows.
  const Matrix* down = nullptr;     ///< Expert after expert.
  Activation activation = Activation::silu;
  Tensor ids;
  Tensor weights;
  bool accumulate = false;  ///< Adds to `out`, which may then be `in`.
  Tensor out;               ///< f32.

  bool operator==(const ExpertsOp&) const = default;
};

/// The vocabulary pass: row r of `logits` is sampled by Program::draws[first_draw + r] into the summary of the same
/// index, as sampling.hpp defines.
struct SummarizeOp {
  Tensor logits;  ///< f32 [rows, vocabulary]. Overwritten.
  float soft_cap = 0;
  int first_draw = 0;
  bool keep_logits = false;  ///< Leaves the capped and adjusted logits in `logits`, and not just anything.
  Tensor probabilities;      ///< Optional output p, of the activation type.
  Tensor allowed;            ///< Optional i32 [rows, ceil(vocabulary / 32)]: bit t % 32 of word t / 32 allows token t.
  Tensor unconditional;      ///< Optional f32 [any rows, vocabulary], only read: the rows that Draw::partner names.
  int noise_offset = 0;      ///< A multiple of 4. With it, a part of the vocabulary draws as it does in the whole.

  bool operator==(const SummarizeOp&) const = default;
};

}  // namespace impasto

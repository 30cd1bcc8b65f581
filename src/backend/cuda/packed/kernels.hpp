#pragma once

#include <span>

#include "backend/cuda/packed/layout.hpp"
#include "backend/cuda/stream.hpp"
#include "backend/ops.hpp"

// The kernels behind the operations on packed weights. Those that take a LinearOp ignore its `weight`.

namespace impasto::cuda {

struct SortedChoices;

// For any format, type and size.

/// The rows of a packed segment, into a tensor of their size.
void decode_rows(Stream& stream, const Segment& segment, const Tensor& out);

void embed_rows(Stream& stream, const EmbedOp& op, std::span<const Segment> on_device);

/// round_input() of each row.
void round_rows(Stream& stream, Scheme scheme, const Tensor& in, const Tensor& out);

/// Row c of `out` is for choice c, and takes row c / choices_per_row of the input.
struct ChosenProduct {
  Tensor inputs[static_cast<int>(Scheme::fp8) + 1];  ///< As each scheme takes it. NOLINT(modernize-avoid-c-arrays)
  int choices_per_row;
  const int* ids;
  bool gated;
  Activation activation;
  Tensor out;
};

/// The list is on the device, and holds expert after expert.
void multiply_chosen(Stream& stream, const ChosenProduct& product, std::span<const Segment> on_device);

// On tensor cores, for a 16-bit `dtype`.

/// Whether multiply_few_rows() can do all of the operation, norm included.
bool suits_few_rows_kernel(const Device& device, DType dtype, const LinearOp& op, const Segment& weights);
void multiply_few_rows(Stream& stream, DType dtype, const LinearOp& op, const Segment& weights, bool rounds_input);

// These take an aligned input of the activation type, with no norm.

/// Whether multiply_tiles() can write this operation's output itself.
bool tiles_can_finish(const LinearOp& op);

/// Into how many parts the columns must be split to keep the GPU busy.
int splits_for(const Device& device, int rows, const Segment& weights);

/// With several splits, `out` has the rows of each in turn.
void multiply_tiles(Stream& stream, const LinearOp& op, const Segment& weights, int splits);

/// For experts, with rows as in ChosenProduct. Each expert's rows are whole strips.
void multiply_tiles(Stream& stream, const LinearOp& op, const Segment& weights, const SortedChoices& sorted);

}  // namespace impasto::cuda

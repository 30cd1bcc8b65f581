#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "core/config.hpp"
#include "models/attention.hpp"

namespace impasto {

class WeightFiles;

enum class DraftKind : uint8_t { dflash, eagle3, mtp, model };

std::string_view name_of(DraftKind kind);

/// What a drafter's config says that it is. Refuses by name the designs that Impasto does not have.
DraftKind find_draft_kind(const Config& config);

/// A sound drafter that was made for another model.
class DrafterMismatch : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The network that is drafted for.
struct DraftTarget {
  explicit DraftTarget(const Network& network) : trunk(network.trunk()), shape(network.shape()) {}

  int hidden() const { return trunk.embed_tokens->cols(); }
  int layers() const { return static_cast<int>(trunk.layers.size()); }
  /// Each throws a DrafterMismatch.
  void require_sizes(int hidden, int vocabulary) const;
  void require_depths(std::span<const int> depths) const;

  Trunk trunk;
  NetworkShape shape;
};

/// What the engine needs to know of a drafter.
struct DraftShape {
  NetworkShape network;  ///< Its cache groups are the drafter's own.
  int block_size = 0;
  std::vector<int> taps;           ///< The depths of the target's hidden rows that it reads, side by side.
  std::vector<Token> head_tokens;  ///< What each row of its head stands for. Empty if that is the row's number.
  int carry_width = 0;             ///< Of the state that one draft hands to the next.
  bool all_rows_attend = false;    ///< Else only the leading ones do, and the others just store keys and values.
  bool is_causal = true;           ///< Within a block of drafts.
  Token mask_token = 0;
};

struct DraftRows {
  int leading = 0;  ///< The first rows of the batch, among which are all that need logits.
  Tensor tapped;    ///< The target's hidden rows, for each row of the batch. Absent after the first draft of a round.
  Tensor carry;     ///< For each leading row. It is read where `tapped` is absent, and written.
};

/// A drafter's forward pass. Like a Network, it holds views of its weights and no other state.
class DraftNetwork {
 public:
  DraftNetwork() = default;
  DraftNetwork(const DraftNetwork&) = delete;
  DraftNetwork& operator=(const DraftNetwork&) = delete;
  virtual ~DraftNetwork() = default;

  /// Records the pass over pass.batch(), with one summary for each of its summary rows; except that it may return
  /// scores instead, which the host must bring to choose().
  virtual Tensor forward(Pass& pass, const DraftRows& rows) const = 0;
  /// Records the rest, in a new pass over the same batch.
  virtual void choose(Pass& /*pass*/, const DraftRows& /*rows*/, std::span<const float> /*scores*/) const {}

  DraftShape shape;
};

/// Throws a DrafterMismatch if it does not fit the target, whose weights must outlive it. `files` are those of `root`,
/// and null for random weights.
std::unique_ptr<DraftNetwork> load_draft_network(DraftKind kind, const Config& config, const Weights& root,
                                                 const WeightFiles* files, const DraftTarget& target);

// What the kinds have in common.

/// Attention from `q`, after storing `kv`: keys and values side by side, which may have more rows.
Tensor attend_and_store(Pass& pass, const Attention& attention, Tensor q, Tensor kv);

/// A tensor of `size` token ids, which are stored with their index subtracted if `are_offsets`.
std::vector<Token> read_token_table(const WeightFiles* files, const Weights& module, std::string_view name, int size,
                                    int vocabulary, bool are_offsets);

/// `size`, within what a round can check.
int fitting_block_size(int size);

}  // namespace impasto

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "engine/loading.hpp"
#include "impasto/drafter.hpp"
#include "models/drafters/draft_network.hpp"

namespace impasto {

/// A drafter's files, checked against one model. None of it is on the device.
struct DrafterCheckpoint {
  std::string name;
  DraftKind kind = DraftKind::model;
  Config config;
  std::optional<WeightFiles> files;  ///< Absent for random weights.
  StoreOptions store;
  DraftShape shape;
  DrafterInfo info;

  // What the user has been told of as it loaded.
  std::string overruled_kind;
  bool is_mismatch_known = false;

  /// With the tensors that `weights` takes from its files.
  std::unique_ptr<DraftNetwork> load(WeightStore& weights, const Network& model) const;
  const WeightFiles* stored() const { return files ? &*files : nullptr; }

  std::string mismatch_warning() const;
  /// For a kind that was asked for and is not its own.
  std::string kind_notice(std::string_view asked) const;
};

/// Whether a value of draft_kind asks for a drafter.
bool names_a_drafter(std::string_view kind);
[[noreturn]] void refuse_kind_without_drafter(std::string_view kind);

/// Checks a drafter against the model. It leaves the model's device alone, so any thread may call it.
std::shared_ptr<DrafterCheckpoint> check_drafter(const LoadedModel& model, std::string name, Config config,
                                                 std::optional<WeightFiles> files);

/// Fetches a drafter and checks it. For a model with random weights, it has random ones too.
std::shared_ptr<const DrafterCheckpoint> read_drafter(const LoadedModel& model, const Source& source,
                                                      std::string_view kind);

}  // namespace impasto

#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "core/digest.hpp"

namespace impasto {

class PrefixLedger;
struct Job;

/// With which others a reply may share a drafter's keys and values: those with the same media, that could also share
/// the model's through a prefix cache, a conversation or a fork.
class DraftScope {
 public:
  /// With none.
  DraftScope() = default;
  explicit DraftScope(const Job& job);

  bool is_shared_with(const DraftScope& other) const { return key_ && key_ == other.key_; }
  /// Whether a later request could still be in it. None can once its prefix cache has been cleared.
  bool is_open() const;

 private:
  std::optional<Digest> key_;
  std::weak_ptr<PrefixLedger> ledger_;
  uint64_t era_ = 0;
  std::weak_ptr<void> conversation_;
};

}  // namespace impasto

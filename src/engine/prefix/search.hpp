#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cache/disk_prefix.hpp"
#include "engine/prefix/ledger.hpp"

namespace impasto {

struct Job;

/// How far a job has come in finding its prompt in the prefix cache, and in adding to it.
struct PrefixSearch {
  std::shared_ptr<PrefixLedger> ledger;  ///< Null for a job that has nothing to do with the prefix cache.
  bool is_over = false;                  ///< The job may run.

  std::vector<Entry> entries;  ///< Of the part of the prompt that the first step keeps.
  int most = 0;                ///< How many of them it could skip.

  Job* leader = nullptr;  ///< Is reading a prompt that starts like this one, for the `awaited` positions.
  int awaited = 0;

  std::optional<DiskPrefix> disk;
  std::optional<Offers> offers;  ///< While some of them are being read from the disk.
  int found = 0;
  int found_in_memory = 0;

  std::vector<int> checkpoints;    ///< The lengths at which to add to the cache, which it has yet to reach.
  int bookmark = Track::kEndless;  ///< What its cache goes back to once it is past them.
  int saved = 0;                   ///< The greatest length that has gone to the disk.
  PageFiles::Time began;
};

}  // namespace impasto

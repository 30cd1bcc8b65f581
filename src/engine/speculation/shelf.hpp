#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "impasto/load.hpp"

namespace impasto {

struct DrafterCheckpoint;
struct LoadedModel;

/// The drafters that have been loaded for one model, which the engine keeps memory for. Any thread may use it.
class DrafterShelf {
 public:
  void add(const std::shared_ptr<const DrafterCheckpoint>& drafter);
  /// Those that somebody still holds.
  std::vector<std::shared_ptr<const DrafterCheckpoint>> all();

  // For the requests that name none. They never change once the model has loaded.
  std::shared_ptr<const DrafterCheckpoint> default_drafter;
  std::string default_kind;  ///< Empty, lookup or none.

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<const DrafterCheckpoint>> drafters_;
};

/// A shelf with the drafter that the options name, if any.
std::shared_ptr<DrafterShelf> shelve_drafters(const LoadedModel& model, const LoadOptions& options);

}  // namespace impasto

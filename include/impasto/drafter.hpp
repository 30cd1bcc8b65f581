#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "impasto/model.hpp"

namespace impasto {

struct DrafterCheckpoint;

struct DrafterInfo {
  std::string kind;    ///< dflash, eagle3, mtp or model.
  int block_size = 0;  ///< The most drafts in a round, plus one, unless a request says otherwise.
  uint64_t weight_bytes = 0;
  std::string
      mismatch;  ///< Why it cannot draft for its model, whose replies are then decoded plainly. Empty if it can.
};

/// A small network that guesses a model's next tokens, for Request::drafter. It changes how fast a reply comes, and
/// never its text. Any number of requests and threads may share one. See docs/speculation.md.
class Drafter {
 public:
  /// Reads a drafter for `model`, and for no other. Its weights join the model's on the device with the first request
  /// that uses it. Its config decides its kind: Source::notice hears if that is not `kind`, and of a mismatch.
  static std::shared_ptr<Drafter> load(const Model& model, const Source& source, std::string_view kind = {});
  explicit Drafter(std::shared_ptr<const DrafterCheckpoint> checkpoint) : checkpoint_(std::move(checkpoint)) {}

  const DrafterInfo& info() const;

  /// For the engine.
  const std::shared_ptr<const DrafterCheckpoint>& checkpoint() const { return checkpoint_; }

 private:
  std::shared_ptr<const DrafterCheckpoint> checkpoint_;
};

}  // namespace impasto

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "decode/speculation_costs.hpp"

namespace impasto {

class DraftRunner;
class Pass;
struct DraftCall;
struct DrafterCheckpoint;
struct Job;
struct LoadedModel;

/// Drafts for all of a model's jobs between its passes, and holds the drafters that are on its device. It belongs to
/// the thread that runs the model.
class Speculator {
 public:
  /// Puts the model's own drafter on the device. The model must outlive it.
  explicit Speculator(const LoadedModel& model);
  Speculator(const Speculator&) = delete;
  Speculator& operator=(const Speculator&) = delete;
  ~Speculator();

  /// Puts the job's drafter on the device, if it is not there.
  void admit(Job& job);
  static void retire(Job& job);

  /// Once between any two passes, of which `last_pass` is the first. What goes wrong is the failure of some lanes.
  void draft(std::span<Job* const> running, const Pass& last_pass) noexcept;
  /// Once the jobs of a pass have absorbed it.
  void after_pass(std::span<Job* const> jobs, int rows, double seconds);

  /// Of weights, keys and values on the device.
  size_t held_bytes() const;
  /// The part of `bytes` that drafters get: their weights, and keys and values for as many tokens as the model.
  size_t take_share(size_t bytes);
  /// There must be no job.
  void leave_device();

  uint64_t drafted() const { return drafted_; }
  uint64_t accepted() const { return accepted_; }

 private:
  struct Asker {
    Job* job;
    DraftCall* call;
  };

  DraftRunner& runner_for(const std::shared_ptr<const DrafterCheckpoint>& checkpoint);
  void drop_unused_runners();
  void serve(DraftRunner& runner, const Pass& last_pass) noexcept;

  const LoadedModel* model_;
  PassCosts passes_;
  std::vector<std::unique_ptr<DraftRunner>> runners_;
  int capacity_ = 0;  // of each drafter's memories, in tokens
  std::vector<Asker> askers_;
  std::vector<DraftCall*> calls_;
  int replies_ = 0;
  bool reads_prompt_ = false;  // the next pass may
  uint64_t drafted_ = 0;
  uint64_t accepted_ = 0;
};

}  // namespace impasto

#include "engine/speculation/speculator.hpp"

#include <algorithm>
#include <limits>

#include "engine/job.hpp"
#include "engine/speculation/draft_runner.hpp"
#include "engine/speculation/drafting.hpp"
#include "engine/speculation/shelf.hpp"

namespace impasto {
namespace {

/// A GPU has arithmetic to spare while it reads the weights. A CPU has little, and less the smaller they are.
PassCosts guess_costs(const LoadedModel& model) {
  if (model.placement.is_on_gpu) return PassCosts(0.02, 2);
  return PassCosts(model.plan.tally.packed_bytes.empty() ? 0.15 : 0.25);
}

size_t page_bytes_of(const NetworkShape& shape, const Backend& backend) {
  size_t bytes = 0;
  for (const CacheGroup& group : shape.cache_groups) {
    bytes += page_layer_bytes(group.kv_heads, group.head_size, backend.cache_dtype()) * group.layers;
  }
  return bytes;
}

bool is_going_on(const Job& job) { return !job.is_over() && !job.is_cancelled; }

template <typename Work>
void fail_on_error(Job& job, Work work) noexcept {
  try {
    work();
  } catch (...) {
    job.lane.failure = std::current_exception();
  }
}

}  // namespace

Speculator::Speculator(const LoadedModel& model) : model_(&model), passes_(guess_costs(model)) {
  const auto drafter = model.drafters ? model.drafters->default_drafter : nullptr;
  if (drafter && drafter->info.mismatch.empty()) runner_for(drafter);
}

Speculator::~Speculator() = default;

DraftRunner& Speculator::runner_for(const std::shared_ptr<const DrafterCheckpoint>& checkpoint) {
  const auto known = std::ranges::find(runners_, checkpoint, &DraftRunner::checkpoint);
  if (known != runners_.end()) return **known;
  drop_unused_runners();
  DraftRunner& runner = *runners_.emplace_back(std::make_unique<DraftRunner>(checkpoint, *model_, passes_));
  runner.memories().set_capacity(capacity_);
  return runner;
}

void Speculator::drop_unused_runners() {
  std::erase_if(runners_, [](const auto& runner) { return runner->checkpoint().use_count() == 1; });
}

void Speculator::admit(Job& job) {
  reads_prompt_ = true;
  if (!job.drafting) return;
  const auto& checkpoint = job.drafting->checkpoint();
  job.drafting->begin(job.lane, passes_, checkpoint ? &runner_for(checkpoint) : nullptr, DraftScope(job), replies_ + 1);
}

void Speculator::retire(Job& job) {
  if (job.drafting) job.drafting->end();
}

void Speculator::draft(std::span<Job* const> running, const Pass& last_pass) noexcept {
  replies_ = static_cast<int>(std::ranges::count_if(running, [](const Job* job) { return job->has_read_prompt; }));
  reads_prompt_ = replies_ < std::ssize(running);
  int rows = replies_;
  askers_.clear();
  for (Job* job : running) {
    if (!job->drafting || !is_going_on(*job)) continue;
    fail_on_error(*job, [&] { askers_.push_back({job, job->drafting->prepare(job->lane, replies_, rows)}); });
  }
  for (const auto& runner : runners_) serve(*runner, last_pass);
  for (const Asker& asker : askers_) {
    Job& job = *asker.job;
    if (!job.is_over() && job.drafting->conclude()) fail_on_error(job, [&] { job.plan_step(); });
  }
}

void Speculator::serve(DraftRunner& runner, const Pass& last_pass) noexcept {
  const auto is_served = [&](const Asker& asker) {
    return asker.call != nullptr && asker.job->drafting->runner() == &runner;
  };
  try {
    calls_.clear();
    for (const Asker& asker : askers_) {
      if (is_served(asker)) calls_.push_back(asker.call);
    }
    if (!calls_.empty()) runner.run(calls_, last_pass);
  } catch (...) {
    for (const Asker& asker : askers_) {
      if (is_served(asker)) asker.job->lane.failure = std::current_exception();
    }
  }
}

void Speculator::after_pass(std::span<Job* const> jobs, int rows, double seconds) {
  if (reads_prompt_ || rows == 0) {
    passes_.interrupt();
  } else {
    passes_.record(rows, seconds);
  }
  for (Job* job : jobs) {
    if (!job->drafting || !job->drafting->follow_pass(seconds / static_cast<double>(jobs.size()))) continue;
    drafted_ += job->drafting->exchange().checked;
    accepted_ += job->drafting->exchange().accepted;
  }
}

size_t Speculator::held_bytes() const {
  size_t bytes = 0;
  for (const auto& runner : runners_) bytes += runner->checkpoint()->info.weight_bytes + runner->memories().bytes();
  return bytes;
}

size_t Speculator::take_share(size_t bytes) {
  if (!model_->drafters) return 0;
  drop_unused_runners();
  size_t weights = 0;
  size_t page_bytes = 0;
  for (const auto& drafter : model_->drafters->all()) {
    weights += drafter->info.weight_bytes;
    page_bytes += page_bytes_of(drafter->shape.network, *model_->backend);
  }
  weights = std::min(weights, bytes);
  const size_t pages = (bytes - weights) / (page_bytes + page_bytes_of(model_->network->shape(), *model_->backend));
  capacity_ = static_cast<int>(std::min<size_t>(pages * kPageSlots, std::numeric_limits<int>::max()));
  for (const auto& runner : runners_) runner->memories().set_capacity(capacity_);
  return weights + pages * page_bytes;
}

void Speculator::leave_device() { runners_.clear(); }

}  // namespace impasto

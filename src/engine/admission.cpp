// The members of Engine that let a request in. All that takes time happens on the caller's thread, without the lock.

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "engine/engine.hpp"

namespace impasto {
namespace {

void claim(KeptCache& conversation, std::shared_ptr<Engine> engine) {
  const bool was_in_use = conversation.is_in_use.exchange(true);
  if (was_in_use || (conversation.engine && conversation.engine != engine)) {
    if (!was_in_use) conversation.is_in_use = false;
    fail(ErrorKind::invalid_argument, "a conversation serves one reply of one model at a time; start another one");
  }
  conversation.engine = std::move(engine);
}

}  // namespace

std::vector<Generation> Engine::start(std::vector<Order> orders, std::shared_ptr<KeptCache> conversation,
                                      const NoticeCallback& notice) {
  measure_if_idle();
  std::vector<Generation> generations;
  generations.reserve(orders.size());
  for (Order& order : orders) {
    generations.push_back({shared_from_this(), make_job(std::move(order), std::exchange(conversation, nullptr))});
  }
  if (generations.empty()) return generations;
  Job& first = *generations.front().job_;
  if (first.order.media) first.order.media->preprocess();
  if (notice) std::ranges::for_each(first.results.reply().notices, notice);
  if (first.conversation) claim(*first.conversation, shared_from_this());

  const Lock lock(mutex_);
  const uint64_t family = generations.size() > 1 ? ++families_ : 0;
  for (const Generation& generation : generations) {
    generation.job_->family = family;
    generation.job_->awaits_prompt = family != 0;
    enqueue(*generation.job_);
  }
  return generations;
}

void Engine::add(Job& job) {
  require_room(job);
  const Lock lock(mutex_);
  enqueue(job);
}

/// While jobs run, the limit stays what they were promised their pages under.
void Engine::measure_if_idle() {
  const Lock lock(mutex_);
  if (!runner_ && jobs_.empty()) batcher_.measure_memory();
}

std::unique_ptr<Job> Engine::make_job(Order order, std::shared_ptr<KeptCache> conversation) {
  if (order.may_shorten) {
    // Only a decoder knows how far it looks ahead, and it is made for one length of reply.
    Job trial(*this, order);
    trial.conversation = conversation;
    order.max_tokens = std::min(order.max_tokens, longest_reply(trial));
  }
  auto job = std::make_unique<Job>(*this, std::move(order));
  job->conversation = std::move(conversation);
  require_room(*job);
  return job;
}

/// What fits an even share of the cache; or the usual max_tokens, if that is more and fits the whole.
int Engine::longest_reply(const Job& job) {
  const PageBudget& budget = batcher_.budget();
  const auto fitting = [&](size_t bytes) {
    int least = 1;
    for (int most = job.order.max_tokens; least < most;) {
      const int middle = most - (most - least) / 2;
      if (bytes_of(job.pages_for(middle)) <= bytes) {
        least = middle;
      } else {
        most = middle - 1;
      }
    }
    return least;
  };
  const Lock lock(mutex_);
  return std::max(fitting(budget.limit() / std::max(most_running_, 1)),
                  std::min(fitting(budget.limit()), GenerationOptions{}.max_tokens));
}

void Engine::require_room(Job& job) const {
  const PageBudget& budget = batcher_.budget();
  job.pages = job.pages_for(job.order.max_tokens);
  const size_t needed = bytes_of(job.pages);
  if (needed <= budget.limit()) return;
  fail(ErrorKind::out_of_resources,
       "a prompt of {} tokens and a reply of up to {}{} need {} of key-value cache, but {} has room for {}; shorten "
       "the prompt or lower max_tokens",
       job.order.task.prompt_size(), job.order.max_tokens, job.lane.guidance ? ", in both branches of guidance," : "",
       format_bytes(needed), model_->placement.memory_budget > 0 ? "the memory budget" : model_->info.device,
       format_bytes(budget.limit()));
}

void Engine::enqueue(Job& job) {
  arrivals_.reserve(arrivals_.size() + 1);
  jobs_.push_back(&job);
  arrivals_.push_back(&job);
  job.is_running = true;
}

}  // namespace impasto

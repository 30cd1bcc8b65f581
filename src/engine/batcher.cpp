#include "engine/batcher.hpp"

#include <algorithm>

namespace impasto {
namespace {

/// Takes back the promise of the floats that a reply has left behind for packed pages.
void release_floats(Job& job, PageBudget& budget) {
  for (size_t track = 0; track < job.tracks.size(); ++track) {
    const auto has_left = [&](const std::unique_ptr<SequenceCache>& cache) {
      return !cache || (cache->length() >= job.tracks[track].until && !cache->page(track, 0));
    };
    if (job.pages[track].pages == 0 || !has_left(job.lane.cache) || !has_left(job.lane.twin_cache)) continue;
    budget.release({job.pages[track]});
    job.pages[track].pages = 0;
  }
}

}  // namespace

Batcher::Batcher(LoadedModel& model, std::function<void()> ask_for_pages)
    : model_(&model),
      scheduler_(std::make_unique<Scheduler>(*model.backend, *model.network)),
      prefixes_(model, budget_, std::move(ask_for_pages)) {
  measure_memory();
}

void Batcher::measure_memory() {
  if (!scheduler_) return;
  size_t limit = model_->backend->memory().available / 5 * 4;  // the rest is for the scratch of a pass
  for (const PagePool& pool : scheduler_->pools()) limit += pool.pages() * pool.page_bytes();
  limit += speculator_.held_bytes();
  if (const uint64_t budget = model_->placement.memory_budget; budget > 0) {
    limit = std::min<uint64_t>(limit, budget - std::min<uint64_t>(budget, model_->weights->bytes()));
  }
  budget_.set_limit(limit - speculator_.take_share(limit));
}

ModelMetrics Batcher::metrics() {
  ModelMetrics metrics = totals_;
  metrics.running = static_cast<int>(running_.size());
  metrics.waiting = static_cast<int>(waiting_.size());
  metrics.drafted_tokens = speculator_.drafted();
  metrics.accepted_tokens = speculator_.accepted();
  metrics.reserved_cache_bytes = budget_.promised_bytes();
  metrics.prefix_cache_bytes = prefixes_.shelves().spare_bytes();
  metrics.disk_cached_tokens = prefixes_.disk_tokens();
  if (!scheduler_) return metrics;
  metrics.cache_bytes = scheduler_->cache_bytes_in_use();
  for (const PagePool& pool : scheduler_->pools()) metrics.cache_pages += pool.pages_in_use();
  return metrics;
}

void Batcher::advance(std::vector<double>* op_seconds) {
  if (scheduler_) speculator_.draft(running_, scheduler_->pass());
  tidy();
  admit_waiting();
  share_prompts();
  search_prefixes();
  choose_jobs();
  if (chosen_.empty()) return;

  lanes_.clear();
  for (Job* job : chosen_) lanes_.push_back(&job->lane);
  const Stopwatch clock;
  const int rows = scheduler_->run_pass(lanes_, op_seconds);
  totals_.passes += rows > 0 ? 1 : 0;
  totals_.rows += rows;
  for (Job* job : chosen_) absorb(*job);
  speculator_.after_pass(chosen_, rows, clock.seconds());
  share_prompts();  // before a sibling that is over gives up its cache
  tidy();
  feed_disk(1 + 2 * rows / kPageSlots);  // faster than passes fill pages
}

void Batcher::feed_disk(int pages) {
  if (scheduler_) prefixes_.writer().feed(*model_->backend, pages);
}

void Batcher::tidy() {
  for (Job* job : waiting_) {
    job->heed_cancellation();
    job->has_ended = job->is_over();
  }
  for (Job* job : running_) {
    job->heed_cancellation();
    if (job->is_over()) stop(*job);
  }
  const auto has_ended = [](const Job* job) { return job->has_ended; };
  std::erase_if(waiting_, has_ended);
  std::erase_if(running_, has_ended);
}

void Batcher::admit_waiting() {
  while (!waiting_.empty() && (most_running_ == 0 || std::ssize(running_) < most_running_)) {
    Job& job = *waiting_.front();
    try {
      if (!scheduler_) restore();
      if (!make_room(job)) return;
      admit(job);
    } catch (const std::exception&) {
      job.lane.failure = std::current_exception();
      job.has_ended = true;
    }
    waiting_.pop_front();
  }
}

/// The cache of the job's own conversation is a part of what the job needs.
bool Batcher::make_room(const Job& job) {
  scheduler_->provide_for(job.tracks);
  std::deque<PagePool>& pools = scheduler_->pools();
  for (PagePool& pool : pools) pool.on_shortage([this](PagePool& full) { relieve(full); });

  const auto own = std::ranges::find(idle_, job.conversation.get(), &IdleCache::conversation);
  PageCounts more = job.pages;
  if (own != idle_.end() && own->scope != job.scope) {
    forget(own->conversation);
  } else if (own != idle_.end()) {
    for (PageCount& count : more) count.pages -= std::min(count.pages, count_of(own->pages, count.kind));
    idle_.splice(idle_.end(), idle_, own);
  }
  while (!budget_.has_room(more, pools)) {
    if (give_way(job, more)) continue;
    if (!running_.empty()) return false;
    // Its own conversation's pages lie in slabs whose memory another pool needs.
    forget(job.conversation.get());
    prefixes_.clear();
    for (PagePool& pool : pools) pool.free_slabs();
    break;
  }
  return true;
}

/// Cached prefixes and idle conversations only save time. Returns whether anything was left to give up.
bool Batcher::give_way(const Job& job, const PageCounts& more) {
  if (budget_.can_promise(more) && shed_spare_pages()) return true;
  if (idle_.empty() || idle_.front().conversation == job.conversation.get()) return false;
  forget(idle_.front().conversation);
  return true;
}

/// Gives up some memory that is promised to nobody. Returns whether there was any.
bool Batcher::shed_spare_pages() {
  for (PagePool& pool : scheduler_->pools()) {
    if (pool.free_slabs(budget_.promised(pool.kind()))) return true;
  }
  return prefixes_.evict();
}

/// Cached prefixes use pages that are promised, until the moment a sequence comes for them.
void Batcher::relieve(PagePool& pool) {
  const auto room = [&] { return budget_.room_for(pool, scheduler_->pools()); };
  while (pool.is_full() && room() <= pool.pages() && shed_spare_pages()) {
  }
  const size_t promised = budget_.promised(pool.kind());
  pool.expect(std::min(room(), promised > pool.pages() ? promised : pool.pages() + pool.pages() / 8));
}

void Batcher::admit(Job& job) {
  speculator_.admit(job);
  Lane& lane = job.lane;
  running_.reserve(running_.size() + 1);
  std::unique_ptr<SequenceCache> twin_cache = lane.guidance ? scheduler_->make_cache(job.tracks) : nullptr;
  lane.cache = take_idle(job.conversation.get());
  if (!lane.cache) lane.cache = scheduler_->make_cache(job.tracks);
  lane.twin_cache = std::move(twin_cache);
  if (job.bookmarks_prompt()) job.prefix.bookmark = job.order.task.prompt_size();
  lane.cache->bookmark(job.prefix.bookmark);
  budget_.promise(job.pages);
  job.results.start_clock();
  running_.push_back(&job);
}

std::unique_ptr<SequenceCache> Batcher::take_idle(const KeptCache* conversation) {
  const auto idle = std::ranges::find(idle_, conversation, &IdleCache::conversation);
  if (idle == idle_.end()) return nullptr;
  std::unique_ptr<SequenceCache> cache = std::move(idle->cache);
  budget_.release(idle->pages);
  idle_.erase(idle);
  return cache;
}

void Batcher::forget(const KeptCache* conversation) {
  if (take_idle(conversation)) prefixes_.shelves().recount();
}

void Batcher::forget_cleared_prefixes() {
  if (!prefixes_.shelves().sweep()) return;
  for (PagePool& pool : scheduler_->pools()) pool.free_slabs(budget_.promised(pool.kind()));
}

/// A fork takes over the pages of a sibling that has read the prompt, and then skips them as a conversation does.
void Batcher::share_prompts() {
  for (Job* job : running_) {
    if (!job->awaits_prompt) continue;
    const auto sibling = std::ranges::find_if(
        running_, [&](const Job* other) { return other->family == job->family && !other->awaits_prompt; });
    if (sibling != running_.end()) {
      if (!(*sibling)->has_read_prompt) continue;
      job->lane.cache->share(*(*sibling)->lane.cache);
      if (job->lane.twin_cache) job->lane.twin_cache->share(*(*sibling)->lane.twin_cache);
    }
    job->awaits_prompt = false;
  }
}

void Batcher::search_prefixes() {
  for (Job* job : running_) {
    try {
      if (!job->awaits_prompt && !job->prefix.is_over) prefixes_.search(*job, running_);
    } catch (const std::exception&) {
      job->lane.failure = std::current_exception();
    }
  }
}

/// Replies in progress go before prompts. One whose reader is behind pauses, unless the queue waits for it alone.
void Batcher::choose_jobs() {
  chosen_.clear();
  const auto choose = [&](bool has_read_prompt, bool is_behind) {
    for (Job* job : running_) {
      if (job->prefix.is_over && !job->is_over() && job->has_read_prompt == has_read_prompt &&
          job->is_behind == is_behind)
        chosen_.push_back(job);
    }
  };
  choose(true, false);
  choose(false, false);
  if (chosen_.empty() && !waiting_.empty()) choose(true, true);
}

void Batcher::absorb(Job& job) {
  const bool had_read_prompt = job.has_read_prompt;
  const int tokens_before = job.results.reply().size();
  prefixes_.note_progress(job);
  job.absorb(*scheduler_);
  totals_.generated_tokens += job.results.reply().size() - tokens_before;
  if (job.has_read_prompt) release_floats(job, budget_);
  if (job.has_read_prompt == had_read_prompt) return;
  totals_.prompt_tokens += job.order.task.prompt_size();
  totals_.cached_tokens += job.results.cached_tokens();
}

void Batcher::stop(Job& job) {
  Speculator::retire(job);
  Lane& lane = job.lane;
  scheduler_->retire(lane);
  prefixes_.retire(job, running_);
  if (lane.has_overflowed) {
    prefixes_.clear();
    scheduler_->scrub();
  }
  budget_.release(job.pages);
  if (job.conversation) {
    PageCounts pages = lane.cache->pages_held();
    idle_.push_back({job.conversation.get(), job.scope, std::move(lane.cache), std::move(pages)});
    budget_.promise(idle_.back().pages);
  }
  lane.cache.reset();
  lane.twin_cache.reset();
  job.has_ended = true;
}

void Batcher::offload() {
  if (!scheduler_) return;
  while (!idle_.empty()) forget(idle_.front().conversation);
  prefixes_.writer().feed_all(*model_->backend);
  prefixes_.clear();
  scheduler_.reset();
  speculator_.leave_device();
  leave_device(*model_);
  ++totals_.offloads;
}

void Batcher::restore() {
  return_to_device(*model_);
  scheduler_ = std::make_unique<Scheduler>(*model_->backend, *model_->network);
  ++totals_.restores;
  measure_memory();
}

}  // namespace impasto

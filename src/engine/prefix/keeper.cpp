#include "engine/prefix/keeper.hpp"

#include <algorithm>

namespace impasto {
namespace {

using Statistics = PrefixCacheStatistics;

/// A prefix that would spare a later request less than this is worth neither a wait nor a window's pages.
constexpr int kLeastGain = kPageSlots;

/// A decoder that keeps nothing of its prompt, such as a fully bidirectional one, has nothing to look for.
void describe_prompt(Job& job) {
  PrefixSearch& search = job.prefix;
  search.began = std::chrono::system_clock::now();
  if (!search.ledger || job.lane.spans.empty() || !job.lane.spans.front().keep) return;
  const Span& span = job.lane.spans.front();
  const Pattern pattern(span.blocks, job.lane.media.insets());
  search.entries.reserve(span.tokens.size());
  for (int row = 0; row < span.size(); ++row)
    search.entries.push_back(pattern.entry(row, span.tokens[row], span.end()));
  search.entries.resize(last_cut(search.entries, job.order.task.prompt_size()));
  search.most = last_cut(search.entries, span.queries.empty() ? span.size() : span.queries.front().row);
  if (PageFiles* files = search.ledger->files()) search.disk.emplace(*files, job.scope, search.entries);
}

/// Of the pages that are kept of a sequence of this length.
size_t kept_bytes(std::span<const Track> tracks, int length) {
  size_t bytes = 0;
  for (const Track& track : tracks) {
    for (int page = 0; page < pages_for(length); ++page) {
      bytes += track.needs(page, length - kRollback, length) ? track.kind.bytes : 0;
    }
  }
  return bytes;
}

/// Without the last pages of a window the rest is of no use. So of a prompt that is too long for a limit, the beginning
/// must be kept as the job passes it.
void add_checkpoint_within(uint64_t limit, Job& job) {
  PrefixSearch& search = job.prefix;
  auto length = static_cast<int>(search.entries.size());
  while (kept_bytes(job.tracks, length) > limit)
    length = last_cut(search.entries, (length - 1) / kPageSlots * kPageSlots);
  search.checkpoints.push_back(length);
}

bool is_waiting(const PrefixSearch& search) {
  return search.leader != nullptr && std::ranges::count(search.leader->prefix.checkpoints, search.awaited) > 0;
}

bool could_lead(const Job& leader, const Job& job) {
  const PrefixSearch& search = leader.prefix;
  return (search.is_over || search.offers) && !leader.has_read_prompt && search.ledger == job.prefix.ledger &&
         leader.scope == job.scope && leader.lane.chunk_rows >= job.lane.chunk_rows;
}

}  // namespace

PrefixKeeper::PrefixKeeper(LoadedModel& model, const PageBudget& budget, std::function<void()> ask_for_pages)
    : model_(&model), budget_(&budget), writer_(std::move(ask_for_pages)) {}

void PrefixKeeper::search(Job& job, std::span<Job* const> running) {
  PrefixSearch& search = job.prefix;
  if (search.entries.empty()) describe_prompt(job);
  search.is_over = search.entries.empty();
  if (search.is_over || is_waiting(search)) return;
  if (!search.offers) gather_offers(job, running);
  if (!search.offers) return;

  using enum DiskPrefix::Reading;
  const auto reading = search.disk ? search.disk->read(*search.offers, *job.lane.cache, *model_->backend) : done;
  if (reading == done) resume(job);
  if (reading == failed) search.ledger->count(&Statistics::disk_errors);
  if (reading != unfinished) search.offers.reset();
}

/// It gathers none if the job had better wait for another.
void PrefixKeeper::gather_offers(Job& job, std::span<Job* const> running) {
  PrefixSearch& search = job.prefix;
  Offers offers(job.tracks, search.entries);
  job.lane.cache->offer(offers);
  shelves_.offer(*search.ledger, job.scope, offers);
  search.found = search.found_in_memory = offers.longest(search.most);
  if (follow(job, running)) return;

  if (search.disk && search.found < search.most) {
    Offers with_disk = offers;
    search.disk->offer(with_disk);
    offers.note_match(with_disk.matched());
    search.found = std::max(search.found, with_disk.longest(search.most));
    if (search.found > search.found_in_memory) offers = std::move(with_disk);
  }
  offers.narrow(search.found);
  job.lane.cache->truncate(0);
  search.offers = std::move(offers);
}

/// Finds the job that is about to compute the most of this one's prompt.
bool PrefixKeeper::follow(Job& job, std::span<Job* const> running) {
  PrefixSearch& search = job.prefix;
  search.leader = nullptr;
  int most_shared = search.found + kLeastGain - 1;
  for (Job* other : running) {
    if (other == &job || !could_lead(*other, job)) continue;
    const int common = common_length(search.entries, other->prefix.entries);
    const int shared = last_cut(search.entries, std::min(common, search.most));
    // What it has waited for in vain, the cache had no room for.
    if (shared <= most_shared || shared <= search.awaited) continue;
    most_shared = shared;
    search.leader = other;
  }
  if (search.leader == nullptr) return false;
  search.awaited = most_shared;
  search.leader->prefix.checkpoints.push_back(most_shared);
  note_progress(*search.leader);
  return true;
}

void PrefixKeeper::resume(Job& job) {
  PrefixSearch& search = job.prefix;
  const auto length = static_cast<int>(search.entries.size());
  job.lane.cache->resume(*search.offers, search.found);
  search.is_over = true;
  search.checkpoints.push_back(length);
  const uint64_t memory_bytes = search.ledger->options().memory_bytes;
  if (memory_bytes > 0) add_checkpoint_within(memory_bytes, job);
  if (const PageFiles* files = search.ledger->files()) add_checkpoint_within(files->capacity(), job);
  // Two prompts have parted here, and no window's pages were left. A third is likely to come.
  const int parting = search.offers->matched();
  if (parting >= search.found + kLeastGain && parting < length - kRollback) search.checkpoints.push_back(parting);
  note_progress(job);
  shelves_.recount();

  PrefixLedger& ledger = *search.ledger;
  ledger.count(search.found > 0 ? &Statistics::lookups_hit : &Statistics::lookups_miss);
  ledger.count(&Statistics::matched_tokens, search.found);
  ledger.count(&Statistics::served_tokens, job.order.task.prompt_size() - search.found);
  if (search.found == search.found_in_memory) return;
  ledger.count(&Statistics::disk_hits);
  ledger.count(&Statistics::disk_tokens, search.found - search.found_in_memory);
  disk_tokens_ += search.found - search.found_in_memory;
}

void PrefixKeeper::note_progress(Job& job) {
  std::vector<int>& checkpoints = job.prefix.checkpoints;
  if (checkpoints.empty()) return;
  SequenceCache& cache = *job.lane.cache;
  std::ranges::sort(checkpoints, std::greater());
  checkpoints.erase(std::ranges::unique(checkpoints).begin(), checkpoints.end());
  for (; !checkpoints.empty() && checkpoints.back() <= cache.length(); checkpoints.pop_back()) {
    keep(job, checkpoints.back());
  }
  cache.bookmark(checkpoints.empty() ? job.prefix.bookmark : checkpoints.back());
  cache.release_old_pages();
}

void PrefixKeeper::retire(Job& job, std::span<Job* const> running) {
  for (Job* other : running) {
    if (other->prefix.leader == &job) other->prefix.leader = nullptr;
  }
  job.prefix.offers.reset();
  if (job.prefix.ledger && job.prefix.is_over) keep(job, job.lane.cache->length());
  shelves_.recount();
}

void PrefixKeeper::clear() {
  shelves_.clear();
  while (writer_.drop()) {
  }
}

/// The pools have had to grow to the largest sequence anyway, so keeping that one takes no more memory.
size_t PrefixKeeper::usual_limit() const {
  size_t room = budget_->limit();
  // Weights that are mapped from their files count as free memory, but must not be pushed out.
  const Placement& placement = model_->placement;
  if (!placement.is_on_gpu && placement.memory_budget == 0) room -= std::min<size_t>(room, model_->info.weight_bytes);
  return std::max(room / 4, largest_bytes_ + largest_bytes_ / 4);
}

void PrefixKeeper::keep(Job& job, int length) {
  if (length == 0) return;
  const std::shared_ptr<PrefixLedger>& ledger = job.prefix.ledger;
  const size_t bytes = kept_bytes(job.tracks, length);
  largest_bytes_ = std::max(largest_bytes_, bytes);
  const uint64_t limit = ledger->options().memory_bytes > 0 ? ledger->options().memory_bytes : usual_limit();
  if (bytes <= limit) shelves_.insert(ledger, job.scope, *job.lane.cache, length, limit);
  const PageFiles* files = ledger->files();
  if (files != nullptr && bytes <= files->capacity() && writer_.waiting_bytes() <= usual_limit()) save(job, length);
}

void PrefixKeeper::save(Job& job, int length) {
  PrefixSearch& search = job.prefix;
  const SequenceCache& cache = *job.lane.cache;
  const PageFiles& files = *search.ledger->files();
  const PageChain chain(job.scope, cache.entries().first(length));
  const bool trusts_files = !search.disk || !search.disk->has_failed();  // damage seldom stops at one
  for (int page = 0; page < pages_for(length); ++page) {
    for (uint32_t index = 0; index < job.tracks.size(); ++index) {
      const Track& track = job.tracks[index];
      PagePool::Page held = cache.page(index, page);
      if (!held || !track.needs(page, length - kRollback, length)) continue;
      if (track.is_lasting() && page < search.saved / kPageSlots && page < length / kPageSlots) continue;
      // A later page counts as older, so that none outlasts those that it depends on.
      const PageFiles::Time used = search.began - std::chrono::microseconds(page);
      const PageName name{chain.key(page, length), index};
      if (trusts_files && files.touch(name, track.kind.bytes, used)) continue;
      writer_.add({search.ledger, name, used}, std::move(held), track.kind.bytes);
    }
  }
  search.saved = std::max(search.saved, length);
}

}  // namespace impasto

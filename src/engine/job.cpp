#include "engine/job.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.hpp"
#include "decode/decoders.hpp"
#include "engine/engine.hpp"

namespace impasto {
namespace {

Order with_constraint(Order order, const ConstraintCache::Lease& constraint) {
  if (constraint) order.task.constraint = constraint->matcher.get();
  return order;
}

/// A job that ends before the first row would see packed pages has no use for them.
CacheSettings settle_cache(const Order& order, int lookahead, const CacheShape& shape) {
  const CacheSettings settings = CacheSettings::from_options(order.task.options);
  settings.tracks_for(shape);  // what is refused must not depend on the length
  const int longer_prompt = std::max(order.task.prompt_size(), static_cast<int>(order.negative_prompt.size()));
  if (longer_prompt + order.max_tokens + lookahead > settings.packed_from) return settings;
  return {.max_size = settings.max_size};
}

void warn_of_tiny_folder(PrefixLedger& ledger, std::span<const Track> tracks, Reply& reply) {
  size_t bytes = 0;
  for (const Track& track : tracks) bytes += track.kind.bytes;
  if (ledger.files() == nullptr || ledger.files()->capacity() >= bytes) return;
  reply.notices.push_back(
      fmt::format("Warning: cache-dir-size has no room for even one page of {}; raise it", format_bytes(bytes)));
}

}  // namespace

KeptCache::~KeptCache() {
  if (engine) engine->forget(*this);
}

Job::Job(Engine& engine, Order checked)
    : constraint(has_constraint(checked.task.options) ? engine.constraints().lease(checked.task.options) : nullptr),
      order(with_constraint(std::move(checked), constraint)),
      results(engine.model(), order),
      drafting(start_drafting(engine.model(), order, results.reply())),
      decoder(order.make_decoder ? order.make_decoder(order.task, results.reply())
                                 : make_decoder(order.decoder, order.task, results.reply())),
      lane{.chunk_rows = std::min(order.task.options.prefill_step_size, engine.model().most_chunk_rows),
           .may_redraw = order.task.constraint != nullptr || decoder->redraws(),
           .top_count = order.task.options.top_logprobs.value_or(0),
           .media = {engine.model(), order.media.get()}} {
  const CacheSettings settings = settle_cache(order, decoder->lookahead(), engine.cache_identity().shape);
  tracks = settings.tracks_for(engine.cache_identity().shape);
  scope = engine.cache_identity().scope_of(settings, order.task.options.apc_tenant);
  if (order.prefix_cache && order.prefix_cache->options().enabled) {
    prefix.ledger = order.prefix_cache->ledger();
    prefix.ledger->enrol(engine.shared_from_this());
    warn_of_tiny_folder(*prefix.ledger, tracks, results.reply());
  }
  if (!order.negative_prompt.empty()) {
    lane.guidance.emplace(order.task.prompt_size(), order.negative_prompt, order.task.options.cfg_scale);
  }
  if (constraint) {
    for (const std::string& warning : constraint->grammar.warnings())
      results.reply().notices.push_back("Warning: " + warning);
  }
  plan_step();
}

PageCounts Job::pages_for(int reply_tokens) const {
  constexpr int kLongestStep = 64;  // of a decoder with no canvas
  const int ahead = decoder->lookahead();
  const int positions = order.task.prompt_size() + reply_tokens + ahead;
  const int twin_positions = static_cast<int>(order.negative_prompt.size()) + reply_tokens + ahead;
  // A pass stores a chunk, or a finished canvas and the next one.
  const int chunk = std::max(lane.chunk_rows, lane.media.longest_inset());
  const int in_pass = std::min(chunk, std::max(positions, twin_positions)) + kLongestStep + 2 * ahead;
  const std::array<SequenceExtent, 2> branches{
      {{positions, in_pass + (bookmarks_prompt() ? reply_tokens : 0)}, {twin_positions, in_pass}}};
  return most_pages(tracks, std::span(branches).first(lane.guidance ? 2 : 1));
}

void Job::plan_step() {
  lane.clear_step();
  decoder->plan(lane.spans);
  if (lane.guidance) lane.guidance->mirror(lane.spans);
}

void Job::absorb(Scheduler& scheduler) noexcept {
  if (is_over() || is_dropped) return;
  try {
    absorb_steps(scheduler);
  } catch (...) {
    lane.failure = std::current_exception();
  }
}

void Job::absorb_steps(Scheduler& scheduler) {
  const Reply& reply = results.reply();
  if (!has_read_prompt) report_progress();
  while (!reply.finished() && lane.is_step_done()) {
    if (std::exchange(has_read_prompt, true)) {
      results.end_step();
    } else {
      results.end_prompt(lane.next.reused_rows, !lane.spans.empty());
    }
    decoder->absorb({lane.summaries, lane.logits, &scheduler.redrawer(lane)});
    if (!reply.finished()) plan_step();
  }
  if (reply.finished()) results.close();
}

void Job::heed_cancellation() noexcept {
  if (!is_cancelled || is_over()) return;
  results.reply().finish(FinishReason::cancelled);
  if (is_dropped) return;
  try {
    if (shows_progress && !has_read_prompt) report_progress();
    results.close();
  } catch (...) {
    lane.failure = std::current_exception();
  }
}

void Job::report_progress() {
  shows_progress = order.progress && (shows_progress || !lane.is_step_done());
  if (!shows_progress) return;
  const uint64_t total = order.task.prompt.size();
  const bool is_read = lane.is_step_done() || results.reply().finished();
  order.progress({"Reading the prompt", is_read ? total : std::min<uint64_t>(lane.cache->length(), total - 1), total});
}

}  // namespace impasto

#include "engine/speculation/drafting.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/error.hpp"
#include "engine/speculation/draft_runner.hpp"
#include "engine/speculation/shelf.hpp"

namespace impasto {
namespace {

constexpr int kLookupBlockSize = 32;

/// A drafter's replies copy too, wherever that promises more.
DraftSettings settings_for(const GenerationOptions& options, const DrafterCheckpoint* drafter) {
  const bool copies = drafter == nullptr || !options.draft_always;
  return {.most_copies = copies ? options.draft_block_size.value_or(kLookupBlockSize) - 1 : 0,
          .most_drafts = drafter == nullptr ? 0 : options.draft_block_size.value_or(drafter->shape.block_size) - 1,
          .drafts_at_once = drafter != nullptr && drafter->kind == DraftKind::dflash,
          .always = options.draft_always};
}

std::shared_ptr<const DrafterCheckpoint> find_drafter(const LoadedModel& model, const Order& order) {
  if (!order.drafter) return model.drafters ? model.drafters->default_drafter : nullptr;
  if (order.decoder != DecoderKind::autoregressive) {
    fail(ErrorKind::invalid_argument, "draft_model does not apply to the {} decoder; leave it out",
         name_of(order.decoder));
  }
  if (!model.drafters || std::ranges::count(model.drafters->all(), order.drafter->checkpoint()) == 0) {
    fail(ErrorKind::invalid_argument, "the drafter was loaded for another model; load it again for this one");
  }
  return order.drafter->checkpoint();
}

void refuse_idle_options(const GenerationOptions& options) {
  if (names_a_drafter(options.draft_kind)) refuse_kind_without_drafter(options.draft_kind);
  if (!options.draft_block_size && !options.draft_always) return;
  fail(ErrorKind::invalid_argument, "{} needs something that drafts; give --draft-model, or draft_kind lookup",
       options.draft_always ? "draft_always" : "draft_block_size");
}

}  // namespace

std::unique_ptr<Drafting> start_drafting(const LoadedModel& model, Order& order, Reply& reply) {
  const GenerationOptions& options = order.task.options;
  std::shared_ptr<const DrafterCheckpoint> drafter = find_drafter(model, order);
  std::string_view kind = options.draft_kind;
  if (kind.empty() && !order.drafter && model.drafters) kind = model.drafters->default_kind;
  if (kind == "none") return nullptr;
  if (kind == "lookup") {
    drafter.reset();
  } else if (!drafter) {
    refuse_idle_options(options);
    return nullptr;
  }

  if (order.make_decoder || order.decoder != DecoderKind::autoregressive) {
    reply.notices.emplace_back("Decoding without drafts: only text that is written token by token takes them");
    return nullptr;
  }
  if (drafter && !drafter->info.mismatch.empty()) {
    if (!drafter->is_mismatch_known) reply.notices.push_back(drafter->mismatch_warning());
    return nullptr;
  }
  if (drafter && !kind.empty() && kind != drafter->info.kind && kind != drafter->overruled_kind) {
    reply.notices.push_back(drafter->kind_notice(kind));
  }
  auto drafting = std::make_unique<Drafting>(order, std::move(drafter));
  order.task.drafts = &drafting->exchange();
  return drafting;
}

Drafting::Drafting(const Order& order, std::shared_ptr<const DrafterCheckpoint> checkpoint)
    : order_(&order),
      checkpoint_(std::move(checkpoint)),
      settings_(settings_for(order.task.options, checkpoint_.get())) {}

void Drafting::begin(Lane& lane, const PassCosts& passes, DraftRunner* runner, DraftScope scope, int replies) {
  const Task& task = order_->task;
  if (settings_.most_copies > 0) lookup_.emplace(task.prompt, task.prompt_size() + order_->max_tokens);
  runner_ = runner;
  scope_ = std::move(scope);
  policy_.emplace(settings_, passes, runner == nullptr ? nullptr : &runner->cost());
  situation_.replies = replies;
  set_taps(lane);
}

void Drafting::end() {
  lookup_.reset();
  if (memory_ == nullptr) return;
  runner_->memories().close(*std::exchange(memory_, nullptr));
}

bool Drafting::follow_pass(double seconds) {
  if (steps_ == 0) policy_->add_prompt_seconds(seconds);
  if (exchange_.steps == steps_) return false;
  if (steps_ > 0) policy_->settle(exchange_.accepted);
  steps_ = exchange_.steps;
  is_open_ = true;
  return true;
}

DraftCall* Drafting::prepare(Lane& lane, int replies, int& rows) {
  if (runner_ != nullptr && memory_ == nullptr) {
    const int most = order_->task.options.max_kv_size.value_or(std::numeric_limits<int>::max());
    memory_ = &runner_->memories().open(scope_, std::min(most, checkpoint_->shape.network.context));
  }
  PassRows tapped = std::exchange(lane.tapped, std::nullopt).value_or(PassRows{});
  tapped.end = std::min({tapped.end, exchange_.settled, static_cast<int>(exchange_.history.size()) - 1});
  situation_.replies = std::max(replies, 1);
  situation_.rows = std::max(rows, 1);
  const DraftPlan plan = is_open_ ? choose(tapped) : DraftPlan{};
  rows += plan.drafts;
  if (is_open_) set_taps(lane);

  if (plan.source == DraftSource::lookup) lookup_->copy(plan.drafts, exchange_.drafts);
  const int drafts = plan.source == DraftSource::drafter ? plan.drafts : 0;
  call_ = {&exchange_, memory_, lane.cache.get(), tapped, drafts, plan.most_unread};
  const bool has_rows_to_store = tapped.start < tapped.end && checkpoint_->kind != DraftKind::mtp;
  return drafts > 0 || has_rows_to_store ? &call_ : nullptr;
}

DraftPlan Drafting::choose(const PassRows& rows) {
  const auto size = static_cast<int>(exchange_.history.size());
  situation_.room = exchange_.room;
  situation_.tokens_left = order_->task.prompt_size() + order_->max_tokens - size;
  if (lookup_) {
    lookup_->follow(exchange_.history);
    situation_.copy_chances = lookup_->chances(settings_.most_copies);
  }
  if (runner_ == nullptr) return policy_->plan(situation_);

  const bool reads_tokens = checkpoint_->kind == DraftKind::model;
  situation_.has_drafter = reads_tokens || (rows.start < rows.end && rows.end == size - 1);
  situation_.unread = reads_tokens ? runner_->count_unread(*memory_, exchange_.history) : 0;
  const DraftPlan plan = policy_->plan(situation_);
  if (plan.source != DraftSource::drafter) runner_->cost().rest();
  return plan;
}

void Drafting::set_taps(Lane& lane) const {
  if (runner_ == nullptr) return;
  lane.taps = policy_->expects_drafter(situation_) ? std::span(checkpoint_->shape.taps) : std::span<const int>();
}

bool Drafting::conclude() {
  if (!std::exchange(is_open_, false)) return false;
  if (call_.tokens_read > 0) policy_->charge_reading(call_.tokens_read, situation_);
  return !exchange_.drafts.empty();
}

}  // namespace impasto

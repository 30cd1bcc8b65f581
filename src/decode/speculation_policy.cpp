#include "decode/speculation_policy.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace impasto {
namespace {

/// The estimates are rough, and a round that gains less than this is as likely to lose.
constexpr double kLeastSpeed = 1.04;
constexpr int kAllTokens = 1 << 30;

}  // namespace

DraftPlan DraftPolicy::plan(const DraftSituation& now) {
  if (settings_.always) return whole_block(now);
  if (passes_->unit_seconds() > 0) credit_ += kAllowance * std::exchange(prompt_seconds_, 0) / passes_->unit_seconds();

  const Bid copy = best_bid(DraftSource::lookup, now, credit_);
  last_ = {copy.drafts > 0 ? DraftSource::lookup : DraftSource::none, copy.drafts};
  spent_ = copy.cost;
  if (!now.has_drafter) return last_;

  const Bid draft = best_bid(DraftSource::drafter, now, credit_);
  if (draft.speed <= copy.speed) return last_;
  const int most_unread = affordable_reading(draft, now);
  if (most_unread < std::min(now.unread, kLeastContext)) return last_;
  last_ = {DraftSource::drafter, draft.drafts, most_unread};
  spent_ = draft.cost;
  return last_;
}

DraftPlan DraftPolicy::whole_block(const DraftSituation& now) const {
  if (now.room == 0) return {};
  if (now.has_drafter) return {DraftSource::drafter, std::min(settings_.most_drafts, now.room), kAllTokens};
  if (now.copy_chances.empty()) return {};
  return {DraftSource::lookup, std::min(settings_.most_copies, now.room)};
}

void DraftPolicy::settle(int accepted) {
  credit_ += kAllowance * (1 + accepted) + accepted - spent_;
  since_lookup_ = last_.source == DraftSource::lookup && accepted > 1 ? 0 : since_lookup_ + 1 + accepted;
  if (last_.source != DraftSource::drafter) {
    odds_.fade();
    return;
  }
  has_tried_drafter_ = true;
  for (int index = 0; index < std::min(accepted + 1, last_.drafts); ++index) odds_.count(index < accepted);
}

bool DraftPolicy::expects_drafter(const DraftSituation& now) const {
  if (settings_.always) return true;
  const double stake = has_tried_drafter_ ? credit_ + kAllowance : std::numeric_limits<double>::max();
  return best_bid(DraftSource::drafter, {.room = settings_.most_drafts, .replies = now.replies, .rows = now.replies},
                  stake)
             .drafts > 0;
}

DraftPolicy::Bid DraftPolicy::best_bid(DraftSource source, const DraftSituation& now, double stake) const {
  const bool is_lookup = source == DraftSource::lookup;
  const int most = is_lookup ? std::min<int>(settings_.most_copies, now.copy_chances.size()) : settings_.most_drafts;
  Bid best;
  double all_right = 1;
  double tokens = 1;
  for (int drafts = 1; drafts <= std::min(most, now.room); ++drafts) {
    const double cost = cost_of(source, drafts, now);
    if (cost > stake) break;
    all_right *= is_lookup ? now.copy_chances[drafts - 1] : odds_.chance();
    tokens += all_right;
    if (const double speed = tokens / (1 + cost); speed > std::max(best.speed, kLeastSpeed))
      best = {drafts, cost, speed};
  }
  return best;
}

/// The replies of a pass share it, so a plain step costs each of them only a part, and rows weigh the more.
double DraftPolicy::cost_of(DraftSource source, int drafts, const DraftSituation& now) const {
  const double plain = passes_->of(now.replies);
  const double checking = (passes_->of(now.rows + drafts) - passes_->of(now.rows)) * now.replies / plain;
  if (source == DraftSource::lookup) return checking;
  const double passes = settings_.drafts_at_once ? passes_->of(now.replies * (drafts + 1)) / plain : drafts;
  return checking + drafter_->share() * passes;
}

double DraftPolicy::reading_cost(const DraftSituation& now) const {
  const double row = (passes_->of(kLeastContext + 1) - 1) / kLeastContext;
  return drafter_->share() * row * now.replies / passes_->of(now.replies);
}

/// Reading is an investment: it may take half of what the drafter would save before the lookup is likely to take over.
int DraftPolicy::affordable_reading(const Bid& bid, const DraftSituation& now) const {
  const int horizon = std::min(now.tokens_left, 16 + since_lookup_);
  const double stake = std::min(credit_ - bid.cost, horizon * (1 - 1 / bid.speed) / 2);
  return static_cast<int>(std::min<double>(stake / reading_cost(now), kAllTokens));
}

}  // namespace impasto

#include "engine/speculation/draft_scope.hpp"

#include "engine/job.hpp"

namespace impasto {

DraftScope::DraftScope(const Job& job) {
  Hasher hasher;
  if (const std::shared_ptr<PrefixLedger>& ledger = job.prefix.ledger) {
    ledger_ = ledger;
    era_ = ledger->era();
    hasher.text("cache").value(reinterpret_cast<uintptr_t>(ledger.get())).value(era_);
  } else if (job.conversation) {
    conversation_ = job.conversation;
    hasher.text("conversation").value(reinterpret_cast<uintptr_t>(job.conversation.get()));
  } else if (job.family != 0) {
    hasher.text("fork").value(job.family);
  } else {
    return;
  }
  for (const Inset& inset : job.lane.media.insets()) hasher.values<uint8_t>(inset.content);
  key_ = hasher.digest(job.scope).finish();
}

bool DraftScope::is_open() const {
  const std::shared_ptr<PrefixLedger> ledger = ledger_.lock();
  return ledger ? ledger->era() == era_ : !conversation_.expired();
}

}  // namespace impasto

#include "server/conversations.hpp"

#include <algorithm>

namespace impasto::server {

std::optional<Conversation> Conversations::take(std::span<const Token> prompt, const std::string& tenant) {
  if (most_ == 0) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  auto best = idle_.end();
  std::ptrdiff_t most_shared = 0;
  for (auto idle = idle_.begin(); idle != idle_.end(); ++idle) {
    const std::ptrdiff_t shared = std::ranges::mismatch(prompt, idle->prompt).in1 - prompt.begin();
    if (idle->tenant != tenant || shared <= most_shared || 2 * shared < std::ssize(idle->prompt)) continue;
    best = idle;
    most_shared = shared;
  }
  if (best == idle_.end()) return Conversation();
  Conversation conversation = std::move(best->conversation);
  idle_.erase(best);
  return conversation;
}

void Conversations::keep(Conversation conversation, std::vector<Token> prompt, std::string tenant) {
  std::list<Idle> oldest;  // freed outside the lock, as that may wait for the model
  const std::scoped_lock lock(mutex_);
  idle_.push_front({std::move(conversation), std::move(prompt), std::move(tenant)});
  if (idle_.size() > most_) oldest.splice(oldest.end(), idle_, std::prev(idle_.end()));
}

}  // namespace impasto::server

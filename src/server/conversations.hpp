#pragma once

#include <list>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "impasto/model.hpp"

namespace impasto::server {

/// The caches of the latest replies, so that a chat's next turn is read only from where it is new.
class Conversations {
 public:
  explicit Conversations(size_t most) : most_(most) {}

  /// The tenant's one that shares most with the prompt, unless that would throw away more than it saves; else a new
  /// one.
  std::optional<Conversation> take(std::span<const Token> prompt, const std::string& tenant);
  /// Its generation must be gone.
  void keep(Conversation conversation, std::vector<Token> prompt, std::string tenant);

 private:
  struct Idle {
    Conversation conversation;
    std::vector<Token> prompt;
    std::string tenant;
  };

  size_t most_;
  std::mutex mutex_;
  std::list<Idle> idle_;  // the latest first
};

}  // namespace impasto::server

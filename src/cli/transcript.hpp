#pragma once

#include <string>
#include <vector>

#include "impasto/media.hpp"
#include "impasto/processor.hpp"

namespace impasto::cli {

/// A conversation's messages, and their media in order.
class Transcript {
 public:
  const std::vector<Message>& messages() const { return messages_; }
  const std::vector<Media>& media() const { return media_; }
  bool awaits_reply() const { return !messages_.empty() && messages_.back().role == "user"; }

  void add(std::string role, std::string text);
  /// For the next question.
  void attach(Media medium);
  /// A message of the user's, with what was attached: pictures and videos before the text, and sounds after it.
  void ask(std::string text);

  /// Drops the messages that await a reply, with their media.
  void withdraw_questions();
  /// Drops all but the system message.
  void clear();

 private:
  std::vector<Message> messages_;
  std::vector<Media> media_;
  std::vector<Media> attached_;
};

}  // namespace impasto::cli

#include "cli/transcript.hpp"

#include "media/limits.hpp"

namespace impasto::cli {

void Transcript::add(std::string role, std::string text) { messages_.push_back({std::move(role), std::move(text)}); }

void Transcript::attach(Media medium) {
  check_media_count(media_.size() + attached_.size() + 1);
  attached_.push_back(std::move(medium));
}

void Transcript::ask(std::string text) {
  add("user", std::move(text));
  Message& message = messages_.back();
  for (const bool is_after_text : {false, true}) {
    for (const Media& medium : attached_) {
      if ((medium.kind() == MediaKind::audio) != is_after_text) continue;
      message.attachments.push_back({medium.kind(), is_after_text ? message.content.size() : 0});
      media_.push_back(medium);
    }
  }
  attached_.clear();
}

void Transcript::withdraw_questions() {
  for (; awaits_reply(); messages_.pop_back()) {
    media_.erase(media_.end() - std::ssize(messages_.back().attachments), media_.end());
  }
}

void Transcript::clear() {
  std::erase_if(messages_, [](const Message& message) { return message.role != "system"; });
  media_.clear();
  attached_.clear();
}

}  // namespace impasto::cli

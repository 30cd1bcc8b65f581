#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "server/wire.hpp"

namespace impasto::server {

/// One reply to a request. It turns the model's events into one update, which a stream sends and clears as it goes.
class Choice {
 public:
  /// The request and the writer must outlive it.
  Choice(int index, Generation generation, const CompletionRequest& request, const CompletionWriter& writer);

  /// The chunk that gives a chat's reply its role, and nothing else.
  std::string opening() const;
  /// Takes the events that come within `patience`. Returns them as chunks if the request is for a stream.
  std::string advance(std::chrono::milliseconds patience);

  bool is_finished() const { return !generation_; }
  const Usage& usage() const { return usage_; }
  ChoiceUpdate take_update() { return std::move(update_); }

 private:
  void absorb(GenerationResult& event);
  void finish(GenerationResult& event);
  std::string flush();

  std::optional<Generation> generation_;
  const CompletionRequest* request_;
  const CompletionWriter* writer_;
  ReplyParser parser_;
  ChoiceUpdate update_;
  Usage usage_;
};

}  // namespace impasto::server

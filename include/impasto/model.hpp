#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "impasto/error.hpp"
#include "impasto/load.hpp"
#include "impasto/options.hpp"
#include "impasto/processor.hpp"
#include "impasto/result.hpp"

namespace impasto {

class Engine;
struct Job;
struct KeptCache;

/// Keeps a model's cache from one reply to the next, so that a prompt is read only from where it differs from the last
/// prompt and reply. It serves one generation of one model at a time. Copies are the same conversation.
class Conversation {
 public:
  Conversation();

 private:
  friend class Model;
  std::shared_ptr<KeptCache> kept_;
};

struct Request {
  std::vector<Token> prompt;
  GenerationOptions options;
  std::optional<Conversation> conversation;
  ProgressCallback progress;  ///< Of a prompt that takes several passes. It must not call the model.
  NoticeCallback notice;      ///< Hears of settings that may not do what was meant.
};

/// A reply in progress. Destroying it cancels it.
class Generation {
 public:
  Generation(Generation&& other) noexcept;
  Generation& operator=(Generation&& other) noexcept;
  ~Generation();

  /// The next event; nothing after the one with a finish_reason. While it waits it runs the model, for this reply and
  /// all others in progress together.
  std::optional<GenerationResult> next();

  /// Ends the reply after the pass in progress. Any thread may call it, and so may a signal handler.
  void cancel() const noexcept;

 private:
  friend class Model;
  Generation(std::shared_ptr<Engine> engine, std::unique_ptr<Job> job);

  std::shared_ptr<Engine> engine_;
  std::unique_ptr<Job> job_;
};

/// A checkpoint on a device. Copies share it, and threads may share a copy.
class Model {
 public:
  static Model load(const LoadOptions& options = {});
  explicit Model(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {}

  const ModelInfo& info() const;
  Processor processor() const;
  /// The decoder that these options select.
  DecoderKind decoder_for(const GenerationOptions& options) const;

  /// Checks the request and starts it.
  Generation stream(Request request) const;
  /// The whole reply: the last event, with all text and tokens joined.
  GenerationResult generate(Request request) const;

 private:
  std::shared_ptr<Engine> engine_;
};

}  // namespace impasto

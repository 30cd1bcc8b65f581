#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "impasto/error.hpp"
#include "impasto/load.hpp"
#include "impasto/media.hpp"
#include "impasto/options.hpp"
#include "impasto/processor.hpp"
#include "impasto/result.hpp"

namespace impasto {

class Engine;
struct Job;
struct KeptCache;
class Drafter;      // drafter.hpp
class PrefixCache;  // prefix_cache.hpp
class VisionCache;  // vision_cache.hpp

/// Keeps a model's cache from one reply to the next, so that a prompt is read only from where it differs from the last
/// prompt and reply. It serves one generation of one model at a time. Copies are the same conversation.
class Conversation {
 public:
  Conversation();

 private:
  friend class Model;
  std::shared_ptr<KeptCache> kept_;
};

/// `notice` is called before the request starts. The other functions are called by whichever thread runs the model,
/// with no lock held; they hold up every reply meanwhile, and must not wait for one. What they throw fails this request
/// alone, and comes out of Generation::next.
struct Request {
  std::vector<Token> prompt;
  GenerationOptions options;
  std::optional<Conversation> conversation;
  ProgressCallback progress;  ///< Of a prompt that takes several passes.
  NoticeCallback notice;      ///< Hears of settings that may not do what was meant.
  /// The whole prompt of the unconditional branch, for cfg_scale, in place of GenerationOptions::negative_prompt.
  std::vector<Token> negative_prompt;
  std::vector<LogitsProcessor> logits_processors;  ///< For the autoregressive decoder. They are applied in order.
  StoppingCriterion stopping_criterion;
  /// For a caller with no limit of its own: lowers max_tokens to what fits an even share of the cache among
  /// Model::limit_running replies, or else to the default max_tokens or what fits at all.
  bool may_shorten = false;

  /// One for each placeholder in the prompt, which the engine expands. Those of each kind are in the prompt's order.
  std::vector<Media> media;
  // Each of these takes the place of the model's own.
  std::shared_ptr<Drafter> drafter;
  std::shared_ptr<PrefixCache> prefix_cache;
  std::shared_ptr<VisionCache> vision_cache;
};

/// A reply in progress, for one thread at a time. Destroying it cancels it, and waits for the pass in progress: do not
/// hold a lock then, or in next or take, that the functions of any Request take.
class Generation {
 public:
  Generation(Generation&& other) noexcept;
  Generation& operator=(Generation&& other) noexcept;
  ~Generation();

  /// The next event; nothing after the one with a finish_reason. While it waits it runs the model, for this reply and
  /// all others in progress together.
  std::optional<GenerationResult> next();

  /// All events that are ready. It waits for one as next does, but starts no pass once its patience is over.
  std::vector<GenerationResult> take(std::chrono::milliseconds patience);

  /// Ends the reply after the pass in progress. Any thread may call it, and so may a signal handler.
  void cancel() const noexcept;

 private:
  friend class Engine;
  Generation(std::shared_ptr<Engine> engine, std::unique_ptr<Job> job);

  std::shared_ptr<Engine> engine_;
  std::unique_ptr<Job> job_;
};

/// What a model is doing, and has done since it was loaded.
struct ModelMetrics {
  int running = 0;
  int waiting = 0;           ///< For room in the cache, or among the running.
  uint64_t cache_pages = 0;  ///< In use.
  uint64_t cache_bytes = 0;
  uint64_t reserved_cache_bytes = 0;  ///< What the running requests and idle conversations may come to use.
  uint64_t cache_limit_bytes = 0;

  uint64_t passes = 0;
  uint64_t rows = 0;  ///< Of all passes, without padding.
  uint64_t prompt_tokens = 0;
  uint64_t cached_tokens = 0;  ///< Those among them whose keys and values were there already.
  uint64_t generated_tokens = 0;
  uint64_t offloads = 0;
  uint64_t restores = 0;

  uint64_t prefix_cache_bytes = 0;  ///< The part of cache_bytes that is only kept for later requests.
  uint64_t disk_cached_tokens = 0;  ///< Those among cached_tokens that came from the disk.
  uint64_t drafted_tokens = 0;
  uint64_t accepted_tokens = 0;
};

/// Takes the log-probabilities over the vocabulary for the token at `position`, given the tokens before it.
using ScoreCallback = std::function<void(int position, std::span<const float> logprobs)>;

/// A checkpoint on a device. Copies share it, and threads may share a copy.
class Model {
 public:
  static Model load(const LoadOptions& options = {});
  explicit Model(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {}

  const ModelInfo& info() const;
  Processor processor() const;
  /// The decoder that these options select.
  DecoderKind decoder_for(const GenerationOptions& options) const;

  /// Checks the request and queues it. Requests start in order, each once the cache has room for its longest reply.
  /// One that could never fit is refused here, as out_of_resources.
  Generation stream(Request request) const;
  /// Several replies to one prompt, which is read once. Each is the reply that stream gives with its seed: seeds[i],
  /// else i more than options.seed or a random one. They run together, in whatever order they are read.
  std::vector<Generation> fork(Request request, int count, std::span<const uint64_t> seeds = {}) const;
  /// The whole reply: the last event, with all text and tokens joined.
  GenerationResult generate(Request request) const;

  /// Reads the tokens causally, and calls `callback` on this thread for each position from `first` on, which is at
  /// least 1. It works in chunks, so memory does not grow with the number of positions.
  void score(std::span<const Token> tokens, int first, const ScoreCallback& callback) const;

  /// Lets at most this many replies run at once; the others wait. 0, the default, leaves it to the cache.
  void limit_running(int count) const;
  /// Never waits for a pass.
  ModelMetrics metrics() const;

  /// Frees the device's memory: weights, scratch and caches, those of conversations too. The next request brings the
  /// weights back. Returns false, and does nothing, while a reply is in progress.
  bool offload() const;

  /// For the pipelines of this library.
  const std::shared_ptr<Engine>& engine() const { return engine_; }

 private:
  std::shared_ptr<Engine> engine_;
};

}  // namespace impasto

#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cache/sight.hpp"
#include "impasto/result.hpp"
#include "models/batch.hpp"

namespace impasto {

struct LoadedModel;
struct Request;

/// The positions [first, end) of a prompt, whose embeddings come from a tower.
struct MediaRun {
  int first = 0;
  int end = 0;
  /// Stands for the content, the options and the run's place in its medium, and is the same in every process.
  /// With one model, equal keys mean equal features and coordinates.
  std::string key;
  Sight sight = Sight::causal;  ///< Unless it is causal, neither a chunk nor a reused prefix may end inside the run.
};

/// The media of one prompt. The forks of a request share it.
class PromptMedia {
 public:
  PromptMedia() = default;
  PromptMedia(const PromptMedia&) = delete;
  PromptMedia& operator=(const PromptMedia&) = delete;
  virtual ~PromptMedia() = default;

  /// In the prompt's order.
  virtual std::span<const MediaRun> runs() const = 0;
  /// Whether any position's coordinates differ from it. If so, Batch::coordinates must be filled in.
  virtual bool has_coordinates() const = 0;
  /// Of any position, in the prompt or after it.
  virtual Coordinates coordinates(int position) const = 0;

  /// Decodes and preprocesses what the vision cache lacks. It takes time: call it once, on the caller's thread, when
  /// all else about the request has been checked.
  virtual void preprocess() = 0;

  // These are for the thread that runs the model.

  /// Runs the towers for those runs that touch the positions [first, end) and have no features yet. It may throw.
  /// Returns false if it has paused between two runs, to let other replies go on and a cancellation be heard.
  [[nodiscard]] virtual bool encode(const LoadedModel& model, int first, int end) = 0;
  /// Appends the features of those positions, once encoded, for a batch that has `first` at `first_row`.
  virtual void add_rows(int first, int end, int first_row, std::vector<MediaRows>& rows) const = 0;
  /// A medium counts as reused until a tower has run for it.
  virtual MediaStatistics statistics() const = 0;
};

/// Checks the request's media, their options and their placeholders, and expands those in request.prompt. It decodes
/// only sounds, to learn their length. Call it for every request; it returns null for one without media.
std::shared_ptr<PromptMedia> expand_media(const LoadedModel& model, Request& request);

}  // namespace impasto

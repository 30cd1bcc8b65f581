#include "server/metrics.hpp"

#include <fmt/core.h>

namespace impasto::server {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP impasto_{0} {1}\n# TYPE impasto_{0} {2}\n", name, help, type);
}

std::string figure(std::string_view name, uint64_t value, std::string_view help) {
  return heading(name, name.ends_with("_total") ? "counter" : "gauge", help) +
         fmt::format("impasto_{} {}\n", name, value);
}

std::string describe(const ModelMetrics& model) {
  return figure("replies_running", model.running, "Replies that the model is writing.") +
         figure("replies_waiting", model.waiting, "Replies that wait for a place or for room in the cache.") +
         figure("cache_pages", model.cache_pages, "Pages of keys and values in use.") +
         figure("cache_bytes", model.cache_bytes, "The size of those pages.") +
         figure("cache_reserved_bytes", model.reserved_cache_bytes, "What admitted replies may come to use.") +
         figure("cache_limit_bytes", model.cache_limit_bytes, "What may be reserved.") +
         figure("prefix_cache_bytes", model.prefix_cache_bytes, "The part of the cache that is only kept for later.") +
         figure("passes_total", model.passes, "Passes over the weights.") +
         figure("pass_rows_total", model.rows, "Token positions in those passes.") +
         figure("prompt_tokens_total", model.prompt_tokens, "Tokens of prompts.") +
         figure("cached_tokens_total", model.cached_tokens, "Those among them that did not have to be read.") +
         figure("disk_cached_tokens_total", model.disk_cached_tokens, "Those among these that came from the disk.") +
         figure("generated_tokens_total", model.generated_tokens, "Tokens of replies.") +
         figure("drafted_tokens_total", model.drafted_tokens, "Tokens that a drafter proposed.") +
         figure("accepted_tokens_total", model.accepted_tokens, "Those among them that the model accepted.");
}

}  // namespace

void Metrics::Histogram::add(double value) {
  for (size_t i = 0; i < kBounds.size(); ++i) at_most[i] += value <= kBounds[i] ? 1 : 0;
  ++count;
  sum += value;
}

std::string Metrics::Histogram::to_text(std::string_view name, std::string_view help) const {
  std::string text = heading(name, "histogram", help);
  for (size_t i = 0; i < kBounds.size(); ++i) {
    text += fmt::format("impasto_{}_bucket{{le=\"{}\"}} {}\n", name, kBounds[i], at_most[i]);
  }
  return text + fmt::format("impasto_{0}_bucket{{le=\"+Inf\"}} {1}\nimpasto_{0}_sum {2}\nimpasto_{0}_count {1}\n", name,
                            count, sum);
}

void Metrics::count_request(std::string_view route, int status) {
  const std::scoped_lock lock(mutex_);
  ++requests_[{route, status}];
}

void Metrics::time_first_token(double seconds) {
  const std::scoped_lock lock(mutex_);
  first_token_.add(seconds);
}

void Metrics::time_completion(double seconds) {
  const std::scoped_lock lock(mutex_);
  completion_.add(seconds);
}

std::string Metrics::describe_requests() const {
  std::string text = heading("requests_total", "counter", "Requests by how they ended; 499 is a client that left.");
  for (const auto& [labels, count] : requests_) {
    text +=
        fmt::format("impasto_requests_total{{route=\"{}\",status=\"{}\"}} {}\n", labels.first, labels.second, count);
  }
  return text;
}

std::string Metrics::to_text(const image::PipelineMetrics& pipeline) const {
  const std::scoped_lock lock(mutex_);
  return describe_requests() + completion_.to_text("completion_seconds", "From a request to its last picture.") +
         figure("images_running", pipeline.running, "Pictures that the model is making.") +
         figure("images_waiting", pipeline.waiting, "Pictures that wait for their turn.") +
         figure("images_total", pipeline.images, "Pictures made.") +
         figure("image_steps_total", pipeline.steps, "Denoising steps of those pictures.");
}

std::string Metrics::to_text(const ModelMetrics& model) const {
  const std::scoped_lock lock(mutex_);
  return describe_requests() + first_token_.to_text("first_token_seconds", "From a request to its first token.") +
         completion_.to_text("completion_seconds", "From a request to its last token.") + describe(model);
}

}  // namespace impasto::server

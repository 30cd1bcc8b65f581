#pragma once

#include <functional>
#include <vector>

#include "core/turnstile.hpp"
#include "impasto/server.hpp"
#include "server/admission.hpp"
#include "server/choice.hpp"
#include "server/http.hpp"
#include "server/metrics.hpp"

namespace impasto::server {

/// Runs requests for completions, each on its own connection's thread.
class Completions {
 public:
  /// The options and the metrics must outlive it.
  Completions(Model model, const ServerOptions& options, Metrics& metrics);

  /// The most tokens in a prompt and its reply.
  int context() const { return context_; }

  void answer(const CompletionRequest& request, Exchange& exchange, const Admission::Ticket& ticket);

 private:
  int length_of(const CompletionRequest& request, const std::vector<Token>& prompt) const;
  Request request_for(const CompletionRequest& request, const std::vector<Token>& prompt) const;
  std::vector<Choice> start(const CompletionRequest& request, const CompletionWriter& writer) const;
  static void run(std::vector<Choice>& choices, Exchange& exchange, const std::function<void()>& check,
                  const std::function<void()>& on_first_token);

  Model model_;
  const ServerOptions* options_;
  Metrics* metrics_;
  int context_;
  Turnstile decodings_{4};
};

}  // namespace impasto::server

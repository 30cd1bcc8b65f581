#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "impasto/server.hpp"
#include "server/http.hpp"
#include "server/media_budget.hpp"

namespace impasto::server {

/// What one request brings: its body and its media, within the server's limits.
class Upload {
 public:
  /// `check` is called while a file is fetched or opened, and throws to stop it. All must outlive this.
  Upload(Exchange& exchange, const ServerOptions& options, MediaBudget& budget, std::function<void()> check)
      : exchange_(&exchange),
        options_(&options),
        openings_(&budget.openings()),
        share_(budget),
        check_(std::move(check)) {}

  std::string read_body();
  /// Also has room for files, in base64 or as they are.
  std::string read_body_with_media();
  /// The same for JSON, which is refused if it has too much besides long strings: that takes far more memory once
  /// parsed.
  std::string read_json_with_media();
  /// Holds what is left of such a body to the limit on bodies.
  void check_body_besides(uint64_t media_characters) const;

  /// Reads a data URI, or what else the options allow.
  Media open(MediaKind kind, std::string_view location);

 private:
  Exchange* exchange_;
  const ServerOptions* options_;
  Turnstile* openings_;
  MediaBudget::Share share_;
  std::function<void()> check_;
  uint64_t body_bytes_ = 0;
  uint64_t media_bytes_ = 0;
};

}  // namespace impasto::server

#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "cli/interrupt.hpp"
#include "cli/live_screen.hpp"
#include "cli/terminal.hpp"

namespace impasto::cli {

/// Shows a reply on the terminal, with its canvas resolving after it. It draws from a thread of its own, so a resize or
/// a signal is answered during a slow step too. However it ends, it leaves the plain text and the terminal as it was.
class LiveView {
 public:
  LiveView(int most_columns, std::string lead);
  LiveView(const LiveView&) = delete;
  LiveView& operator=(const LiveView&) = delete;
  ~LiveView();

  void add(const GenerationResult& event);

 private:
  void run();
  void paint();
  void leave(const std::string& last_bytes);

  DeferredSignals signals_;
  std::mutex mutex_;
  std::condition_variable ended_;
  LiveScreen screen_;
  std::optional<QuietTerminal> quiet_;
  bool has_begun_ = false;  // until then, a progress bar may have the line
  bool has_ended_ = false;
  std::thread painter_;
};

}  // namespace impasto::cli

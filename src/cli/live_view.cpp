#include "cli/live_view.hpp"

#include <chrono>
#include <csignal>
#include <utility>

namespace impasto::cli {

LiveView::LiveView(int most_columns, std::string lead)
    : screen_({most_columns, wants_color()}, std::move(lead)), painter_([this] { run(); }) {}

LiveView::~LiveView() {
  {
    const std::scoped_lock lock(mutex_);
    has_ended_ = true;
  }
  ended_.notify_one();
  painter_.join();
  leave(screen_.finish());
}

void LiveView::add(const GenerationResult& event) {
  const std::scoped_lock lock(mutex_);
  screen_.add(event);
  has_begun_ = true;
}

void LiveView::run() {
  constexpr std::chrono::milliseconds kFrameTime{50};
  std::unique_lock lock(mutex_);
  while (!ended_.wait_for(lock, kFrameTime, [this] { return has_ended_; })) {
    if (const std::optional<int> signal = DeferredSignals::take()) {
      leave(signal == SIGTSTP ? screen_.erase() : screen_.finish() + "\n");
      DeferredSignals::obey(*signal);
    } else if (has_begun_ && is_in_foreground()) {
      paint();
    }
  }
}

void LiveView::paint() {
  if (!quiet_) quiet_.emplace();
  write_to_terminal(screen_.frame(terminal_size()));
}

void LiveView::leave(const std::string& last_bytes) {
  write_to_terminal(last_bytes);
  quiet_.reset();
}

}  // namespace impasto::cli

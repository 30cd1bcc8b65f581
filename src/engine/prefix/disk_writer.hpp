#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "cache/page_pool.hpp"
#include "engine/prefix/ledger.hpp"

namespace impasto {

/// Takes pages to the disk without holding up passes. They wait where they are, on the device. The thread that runs the
/// model copies a few at a time into a short queue, and a thread of the writer's own, started with the first page,
/// writes them from there.
class DiskWriter {
 public:
  struct Destination {
    std::shared_ptr<PrefixLedger> ledger;
    PageName name;
    PageFiles::Time used;
  };

  /// Its thread calls `ask_for_pages` when the queue has run dry. That should see to a call of feed, or else wait a
  /// moment.
  explicit DiskWriter(std::function<void()> ask_for_pages) : ask_for_pages_(std::move(ask_for_pages)) {}
  DiskWriter(const DiskWriter&) = delete;
  DiskWriter& operator=(const DiskWriter&) = delete;
  ~DiskWriter() { close(); }

  // These are for the thread that runs the model.
  void add(Destination destination, PagePool::Page page, size_t bytes);
  size_t waiting_bytes() const { return waiting_bytes_; }
  /// Copies at most this many pages, as the queue has room.
  void feed(Backend& backend, int pages);
  /// Copies them all, and waits for room as it must.
  void feed_all(Backend& backend);
  /// Gives up the page that came last. Returns whether there was one.
  bool drop();

  // These are for any other thread.
  /// Waits until no page is left to write.
  void wait();
  /// The same, and ends its thread.
  void close();

 private:
  struct Waiting {
    Destination destination;
    PagePool::Page page;
    size_t bytes;
  };
  struct Queued {
    Destination destination;
    std::vector<std::byte> bytes;
  };

  bool has_room() const;
  void forget(const Waiting& page);
  void write_pages();

  std::function<void()> ask_for_pages_;
  std::deque<Waiting> waiting_;
  std::set<std::pair<const PrefixLedger*, PageName>> waiting_names_;
  size_t waiting_bytes_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Queued> queue_;  // the first stays here while it is written
  size_t queued_bytes_ = 0;
  size_t unwritten_ = 0;  // waiting or queued
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace impasto

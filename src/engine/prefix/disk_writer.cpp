#include "engine/prefix/disk_writer.hpp"

namespace impasto {
namespace {

using Lock = std::unique_lock<std::mutex>;
using Statistics = PrefixCacheStatistics;

constexpr size_t kQueueBytes = size_t{32} << 20;

/// A page that does not reach the disk only costs a later request some time, so no failure leaves here.
void write(const DiskWriter::Destination& destination, std::span<const std::byte> bytes) {
  PrefixLedger& ledger = *destination.ledger;
  try {
    const bool is_written = ledger.files()->write(destination.name, bytes, destination.used);
    ledger.count(is_written ? &Statistics::disk_writes : &Statistics::disk_errors);
  } catch (const std::exception&) {
    ledger.count(&Statistics::disk_errors);
  }
}

}  // namespace

void DiskWriter::add(Destination destination, PagePool::Page page, size_t bytes) {
  if (!thread_.joinable()) thread_ = std::thread([this] { write_pages(); });
  if (!waiting_names_.emplace(destination.ledger.get(), destination.name).second) return;
  waiting_.push_back({std::move(destination), std::move(page), bytes});
  waiting_bytes_ += bytes;
  const Lock lock(mutex_);
  ++unwritten_;
  changed_.notify_all();
}

bool DiskWriter::has_room() const { return queued_bytes_ < kQueueBytes; }

void DiskWriter::forget(const Waiting& page) {
  waiting_names_.erase({page.destination.ledger.get(), page.destination.name});
  waiting_bytes_ -= page.bytes;
}

void DiskWriter::feed(Backend& backend, int pages) {
  for (; pages > 0 && !waiting_.empty(); --pages) {
    if (const Lock lock(mutex_); !has_room()) return;
    const Waiting page = std::move(waiting_.front());
    waiting_.pop_front();
    forget(page);
    try {
      Queued copy{page.destination, std::vector<std::byte>(page.bytes)};
      backend.download(copy.bytes.data(), page.page.get(), page.bytes);
      const Lock lock(mutex_);
      queue_.push_back(std::move(copy));
      queued_bytes_ += page.bytes;
    } catch (const std::exception&) {
      page.destination.ledger->count(&Statistics::disk_errors);
      const Lock lock(mutex_);
      --unwritten_;
    }
    changed_.notify_all();
  }
}

void DiskWriter::feed_all(Backend& backend) {
  while (!waiting_.empty()) {
    feed(backend, 1);
    Lock lock(mutex_);
    changed_.wait(lock, [&] { return has_room(); });
  }
}

bool DiskWriter::drop() {
  if (waiting_.empty()) return false;
  forget(waiting_.back());
  waiting_.pop_back();
  const Lock lock(mutex_);
  --unwritten_;
  changed_.notify_all();
  return true;
}

void DiskWriter::wait() {
  Lock lock(mutex_);
  changed_.wait(lock, [&] { return unwritten_ == 0; });
}

void DiskWriter::close() {
  if (!thread_.joinable()) return;
  {
    const Lock lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void DiskWriter::write_pages() {
  Lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return unwritten_ > 0 || is_closing_; });
    if (unwritten_ == 0) return;
    const Queued* next = queue_.empty() ? nullptr : &queue_.front();
    lock.unlock();
    if (next == nullptr) {
      ask_for_pages_();
      lock.lock();
      continue;
    }
    write(next->destination, next->bytes);
    lock.lock();
    queued_bytes_ -= next->bytes.size();
    queue_.pop_front();
    --unwritten_;
    changed_.notify_all();
  }
}

}  // namespace impasto

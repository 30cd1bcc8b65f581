#include "engine/prefix/ledger.hpp"

#include "core/error.hpp"

namespace impasto {

PrefixLedger::PrefixLedger(const PrefixCacheOptions& options) : options_(options) {
  if (options.directory.empty() && options.disk_bytes != PrefixCacheOptions().disk_bytes) {
    fail(ErrorKind::invalid_argument, "cache-dir-size applies only with cache-dir; name a folder, or leave it out");
  }
  if (options.directory.empty()) return;
  if (!options.enabled) {
    fail(ErrorKind::invalid_argument, "a cache folder has no use while the prefix cache is off; drop one of the two");
  }
  files_.emplace(options.directory, options.disk_bytes);
}

void PrefixLedger::count(Counter counter, int64_t change) {
  const std::scoped_lock lock(mutex_);
  statistics_.*counter += change;
}

PrefixCacheStatistics PrefixLedger::statistics() {
  const std::scoped_lock lock(mutex_);
  return statistics_;
}

void PrefixLedger::reset_statistics() {
  const std::scoped_lock lock(mutex_);
  statistics_ = {.pool_used = statistics_.pool_used, .bytes = statistics_.bytes};
}

void PrefixLedger::enrol(const std::shared_ptr<Engine>& engine) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(engines_, [&](const std::weak_ptr<Engine>& known) {
    return known.expired() || (!known.owner_before(engine) && !engine.owner_before(known));
  });
  engines_.push_back(engine);
}

std::vector<std::shared_ptr<Engine>> PrefixLedger::engines() {
  std::vector<std::shared_ptr<Engine>> living;
  const std::scoped_lock lock(mutex_);
  for (const std::weak_ptr<Engine>& known : engines_) {
    if (std::shared_ptr<Engine> engine = known.lock()) living.push_back(std::move(engine));
  }
  return living;
}

}  // namespace impasto

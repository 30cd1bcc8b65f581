#include "impasto/prefix_cache.hpp"

#include "core/error.hpp"
#include "engine/engine.hpp"

namespace impasto {

double PrefixCacheStatistics::token_hit_rate() const {
  return matched_tokens == 0
             ? 0
             : static_cast<double>(matched_tokens) / static_cast<double>(matched_tokens + served_tokens);
}

std::string PrefixCacheStatistics::to_json() const {
  return fmt::format(R"({{"lookups_hit":{},"lookups_miss":{},"matched_tokens":{},"served_tokens":{},)"
                     R"("token_hit_rate":{},"stores":{},"evictions":{},"disk_hits":{},"disk_tokens":{},)"
                     R"("disk_writes":{},"disk_errors":{},"pool_used":{},"bytes":{}}})",
                     lookups_hit, lookups_miss, matched_tokens, served_tokens, token_hit_rate(), stores, evictions,
                     disk_hits, disk_tokens, disk_writes, disk_errors, pool_used, bytes);
}

PrefixCache::PrefixCache(const PrefixCacheOptions& options) : ledger_(std::make_shared<PrefixLedger>(options)) {}

PrefixCache::~PrefixCache() { clear(); }

std::shared_ptr<PrefixCache> PrefixCache::of(const Model& model) { return model.engine()->prefix_cache(); }

const PrefixCacheOptions& PrefixCache::options() const { return ledger_->options(); }

PrefixCacheStatistics PrefixCache::statistics() const { return ledger_->statistics(); }

void PrefixCache::reset_statistics() { ledger_->reset_statistics(); }

void PrefixCache::clear() {
  ledger_->end_era();
  for (const std::shared_ptr<Engine>& engine : ledger_->engines()) engine->forget_cleared_prefixes();
}

void PrefixCache::flush() {
  for (const std::shared_ptr<Engine>& engine : ledger_->engines()) engine->await_disk();
}

}  // namespace impasto

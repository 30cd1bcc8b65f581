// The reference's attention.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/reference/kv_packing.hpp"
#include "backend/reference/reference.hpp"

namespace impasto::test {
namespace {

double squared_length(std::span<const double> x) { return std::inner_product(x.begin(), x.end(), x.begin(), 0.0); }

}  // namespace

Reference::Vector Reference::read_heads(const AttentionOp& op, const Tensor& tensor, int row, const Norm& norm,
                                        const Rope& rope) {
  const Vector frequencies = memory_.read(rope.frequencies);
  Vector cosines;
  Vector sines;
  for (const double frequency : frequencies) {
    const double angle = static_cast<float>(memory_.row(op.positions, 0)[row].value * frequency);
    cosines.push_back(std::cos(angle) * rope.amplitude);
    sines.push_back(std::sin(angle) * rope.amplitude);
  }
  Vector heads;
  for (int first = 0; first < tensor.cols; first += op.head_size) {
    Vector head = normalize(memory_.read(tensor.col_slice(first, op.head_size), row), norm);
    for (size_t i = 0; i < frequencies.size(); ++i) {
      const double a = head[i];
      const double b = head[i + rope.pair_distance];
      head[i] = a * cosines[i] - b * sines[i];
      head[i + rope.pair_distance] = b * cosines[i] + a * sines[i];
    }
    heads.insert(heads.end(), head.begin(), head.end());
  }
  return heads;
}

Reference::CacheEntry& Reference::cache_entry(const AttentionOp& op, const KvLayout& layout, int slot) {
  CacheEntry& entry = cache_entries_[{layout.pages[slot / kPageSlots], op.layer, slot % kPageSlots}];
  entry.key.resize(static_cast<size_t>(op.kv_heads) * op.head_size);
  entry.value.resize(entry.key.size());
  entry.key_doubts.resize(op.kv_heads);
  entry.value_doubts.resize(op.kv_heads);
  return entry;
}

/// A back end may round queries, keys, values and probabilities to its activation or cache type. If it does so in a
/// rotated space, the errors are spread over all elements.
std::vector<Approx> Reference::attend(std::span<const double> query, std::span<const CacheEntry* const> entries,
                                      size_t kv_head, double scale, bool is_rotated) const {
  const size_t size = query.size();
  const double rounding = std::max(roundoff(activation_), roundoff(cache_)) +
                          kFloatRoundoff * (8 + std::sqrt(static_cast<double>(entries.size() + size)));
  const auto head_of = [&](const Vector& heads) { return std::span(heads).subspan(kv_head * size, size); };
  const auto spread_of = [&](std::span<const double> x) {
    return is_rotated ? squared_length(x) / static_cast<double>(size) : 0;
  };
  const double query_squares = squared_length(query) * scale * scale;

  std::vector<Approx> scores;
  for (const CacheEntry* entry : entries) {
    const std::span<const double> key = head_of(entry->key);
    double sum = 0;
    double squares = query_squares * spread_of(key);
    for (size_t i = 0; i < size; ++i) {
      const double term = query[i] * key[i] * scale;
      sum += term;
      squares += term * term;
    }
    scores.push_back({sum, 6 * rounding * std::sqrt(squares) + std::sqrt(query_squares) * entry->key_doubts[kv_head]});
  }
  const double best = std::ranges::max(scores, {}, &Approx::value).value;
  double total = 0;
  for (const Approx& score : scores) total += std::exp(score.value - best);

  Vector means(size);
  for (size_t j = 0; j < entries.size(); ++j) {
    const double p = std::exp(scores[j].value - best) / total;
    const std::span<const double> value = head_of(entries[j]->value);
    for (size_t i = 0; i < size; ++i) means[i] += p * value[i];
  }
  Vector variances(size);
  for (size_t j = 0; j < entries.size(); ++j) {
    const double p = std::exp(scores[j].value - best) / total;
    const std::span<const double> value = head_of(entries[j]->value);
    const double for_all =
        std::pow(5 * rounding, 2) * spread_of(value) + std::pow(entries[j]->value_doubts[kv_head], 2);
    for (size_t i = 0; i < size; ++i) {
      const double from_score = scores[j].error * (value[i] - means[i]);
      const double from_value = 5 * rounding * value[i];
      variances[i] += p * p * (from_score * from_score + from_value * from_value + for_all);
    }
  }
  const double spread = std::sqrt(spread_of(means));
  std::vector<Approx> out(size);
  for (size_t i = 0; i < size; ++i) {
    out[i] = {means[i], std::sqrt(variances[i]) + 2 * rounding * (std::abs(means[i]) + spread) + 2 * kFloatRoundoff};
  }
  return out;
}

void Reference::store_keys(const AttentionOp& op, const KvLayout& layout) {
  const KvFormat format = layout.packing.format_of(op.layer);
  const auto size = static_cast<size_t>(op.head_size);
  for (int r = 0; r < op.k.rows; ++r) {
    if (layout.slots[r] < 0) continue;
    CacheEntry& entry = cache_entry(op, layout, layout.slots[r]);
    entry.key = read_heads(op, op.k, r, op.k_norm, op.rope);
    entry.value = read_heads(op, op.v, r, op.v_norm, {});
    for (int head = 0; format.is_packed() && head < op.kv_heads; ++head) {
      entry.key_doubts[head] = pack_and_unpack(format, KvSide::keys, cache_, !op.k_norm.enabled && !op.rope.frequencies,
                                               std::span(entry.key).subspan(head * size, size));
      entry.value_doubts[head] = pack_and_unpack(format, KvSide::values, cache_, !op.v_norm.enabled,
                                                 std::span(entry.value).subspan(head * size, size));
    }
  }
}

void Reference::attend_segments(const AttentionOp& op, const KvLayout& layout) {
  std::vector<const CacheEntry*> entries(layout.pages.size() * kPageSlots);
  for (size_t slot = 0; slot < entries.size(); ++slot) entries[slot] = &cache_entry(op, layout, static_cast<int>(slot));
  double work = 0;
  for (const SlotRange& range : layout.visible) work += 2.0 * (range.end - range.first) * op.q.cols;

  const Vector query_scales = memory_.read(op.query_scales);
  const auto size = static_cast<size_t>(op.head_size);
  const bool is_rotated = layout.packing.format_of(op.layer).scheme == KvScheme::turboquant;
  for (const Segment& segment : layout.segments) {
    for (int r = segment.first_row; r < segment.first_row + segment.rows; ++r) {
      const Vector queries = read_heads(op, op.q, r, op.q_norm, op.rope);
      const SlotRange range = layout.visible[r];
      std::vector<const CacheEntry*> visible(entries.begin() + range.first, entries.begin() + range.end);
      for (int slot = segment.sinks.first; slot < std::min(segment.sinks.end, range.first); ++slot) {
        visible.push_back(entries[slot]);
      }
      const double scale = op.scale * (op.query_scales ? query_scales[r] : 1);
      std::vector<Approx> out(op.out.cols, kAnyNumber);
      for (int head = 0; head < op.heads; ++head) {
        if (!is_sampled(work)) continue;
        const size_t kv_head = head / (op.heads / op.kv_heads);
        std::ranges::copy(attend(std::span(queries).subspan(head * size, size), visible, kv_head, scale, is_rotated),
                          &out[head * size]);
      }
      write(op.out, r, out);
    }
  }
}

void Reference::apply(const AttentionOp& op) {
  memory_.fill(op.out, {});
  for (int index = op.layout; index >= 0; index = program_->layouts[index].next) {
    const KvLayout& layout = program_->layouts[index];
    if (layout.pages.empty()) continue;
    store_keys(op, layout);
    attend_segments(op, layout);
  }
  for (const Tensor& scratch : {op.q, op.k, op.v}) memory_.fill(scratch, kAnything);
}

}  // namespace impasto::test

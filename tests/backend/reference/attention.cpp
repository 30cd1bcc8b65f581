// The reference's attention.

#include <algorithm>
#include <cmath>

#include "backend/reference/reference.hpp"

namespace impasto::test {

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

Reference::CacheEntry& Reference::cache_entry(const AttentionOp& op, int slot) {
  CacheEntry& entry =
      cache_entries_[{program_->layouts[op.layout].pages[slot / kPageSlots], op.layer, slot % kPageSlots}];
  entry.key.resize(static_cast<size_t>(op.kv_heads) * op.head_size);
  entry.value.resize(entry.key.size());
  return entry;
}

/// A back end may round queries, keys, values and probabilities to its activation or cache type.
std::vector<Approx> Reference::attend(std::span<const double> query, std::span<const CacheEntry* const> entries,
                                      size_t offset, double scale) const {
  const double rounding = std::max(roundoff(activation_), roundoff(cache_)) +
                          kFloatRoundoff * (8 + std::sqrt(static_cast<double>(entries.size() + query.size())));
  std::vector<Approx> scores;
  for (const CacheEntry* entry : entries) {
    double sum = 0;
    double squares = 0;
    for (size_t i = 0; i < query.size(); ++i) {
      const double term = query[i] * entry->key[offset + i] * scale;
      sum += term;
      squares += term * term;
    }
    scores.push_back({sum, 6 * rounding * std::sqrt(squares)});
  }
  const double best = std::ranges::max(scores, {}, &Approx::value).value;
  double total = 0;
  for (const Approx& score : scores) total += std::exp(score.value - best);

  std::vector<Approx> out(query.size());
  for (size_t j = 0; j < entries.size(); ++j) {
    const double p = std::exp(scores[j].value - best) / total;
    for (size_t i = 0; i < out.size(); ++i) out[i].value += p * entries[j]->value[offset + i];
  }
  for (size_t j = 0; j < entries.size(); ++j) {
    const double p = std::exp(scores[j].value - best) / total;
    for (size_t i = 0; i < out.size(); ++i) {
      const double value = entries[j]->value[offset + i];
      const double from_score = p * scores[j].error * (value - out[i].value);
      const double from_value = p * 5 * rounding * value;
      out[i].error += from_score * from_score + from_value * from_value;
    }
  }
  for (Approx& x : out) x.error = std::sqrt(x.error) + 2 * rounding * std::abs(x.value) + 2 * kFloatRoundoff;
  return out;
}

void Reference::apply(const AttentionOp& op) {
  const KvLayout& layout = program_->layouts[op.layout];
  for (int r = 0; r < op.k.rows; ++r) {
    if (layout.slots[r] < 0) continue;
    cache_entry(op, layout.slots[r]) = {read_heads(op, op.k, r, op.k_norm, op.rope),
                                        read_heads(op, op.v, r, op.v_norm, {})};
  }

  std::vector<const CacheEntry*> entries(layout.pages.size() * kPageSlots);
  for (size_t slot = 0; slot < entries.size(); ++slot) entries[slot] = &cache_entry(op, static_cast<int>(slot));
  double work = 0;
  for (const SlotRange& range : layout.visible) work += 2.0 * (range.end - range.first) * op.q.cols;

  const Vector query_scales = memory_.read(op.query_scales);
  const auto size = static_cast<size_t>(op.head_size);
  memory_.fill(op.out, {});
  for (const Segment& segment : layout.segments) {
    for (int r = segment.first_row; r < segment.first_row + segment.rows; ++r) {
      const Vector queries = read_heads(op, op.q, r, op.q_norm, op.rope);
      const auto visible = std::span(entries).first(layout.visible[r].end).subspan(layout.visible[r].first);
      const double scale = op.scale * (op.query_scales ? query_scales[r] : 1);
      std::vector<Approx> out(op.out.cols, kAnyNumber);
      for (int head = 0; head < op.heads; ++head) {
        if (!is_sampled(work)) continue;
        const size_t offset = head / (op.heads / op.kv_heads) * size;
        std::ranges::copy(attend(std::span(queries).subspan(head * size, size), visible, offset, scale),
                          &out[head * size]);
      }
      write(op.out, r, out);
    }
  }
  for (const Tensor& scratch : {op.q, op.k, op.v}) memory_.fill(scratch, kAnything);
}

}  // namespace impasto::test

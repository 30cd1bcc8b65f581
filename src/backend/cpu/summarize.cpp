#include "backend/cpu/summarize.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "core/bitmask.hpp"

namespace impasto::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
/// Added to bounds on logarithms, so that rounding never rules out a token that counts.
constexpr float kSlack = 0.01F;

/// The softmax of one row. Every filter comes down to a floor under z, which is found by selection among the few
/// tokens above a cheap lower bound.
class Distribution {
 public:
  static size_t scratch_floats(int size) { return size_t{4} * round_up(size, kRunTokens); }

  Distribution(const Kernels& kernels, std::span<const float> logits, float temperature, float* scratch)
      : size_(static_cast<int>(logits.size())), runs_(divide_up(size_, kRunTokens)) {
    const Rows arrays = {scratch, round_up(size_, kRunTokens)};
    z_ = arrays[0];
    weights_ = arrays[1];
    run_peaks_ = arrays[2];
    candidates_ = reinterpret_cast<Token*>(arrays[3]);
    kernels.temper(logits.data(), size_, temperature, z_, run_peaks_);
    peak_ = *std::max_element(run_peaks_, run_peaks_ + runs_);
    sums_ = kernels.exponentiate(z_, runs_, peak_, weights_);
  }

  /// False for a row with a NaN or with no finite peak. Only write_probabilities may then be called.
  bool sound() const { return !std::isnan(sums_.total); }
  float entropy() const { return static_cast<float>(std::log(sums_.total) - sums_.weighted / sums_.total); }
  TokenProbability of(Token token) const { return {token, static_cast<float>(weights_[token] / sums_.total)}; }
  float share_from(float floor) {
    return floor == -kInfinity ? 1 : static_cast<float>(mass(collect(floor)) / sums_.total);
  }

  void write_probabilities(const Kernels& kernels, float* out) const {
    kernels.scale(weights_, static_cast<float>(1 / sums_.total), size_, out);
  }

  /// The `count` likeliest tokens, in order.
  std::span<const Token> top(int count) {
    const std::span<Token> tokens = collect(bound_for_top(count));
    std::partial_sort(tokens.begin(), tokens.begin() + count, tokens.end(), Greater{z_});
    return tokens.first(count);
  }

  /// The least z that the filters keep.
  float floor_of(const Filters& filters) {
    float floor = -kInfinity;
    double whole = sums_.total;
    if (filters.top_k > 0 && filters.top_k < size_) {
      floor = nth_greatest(collect(bound_for_top(filters.top_k)), filters.top_k - 1, z_);
      if (filters.top_p_within_top_k) whole = mass(collect(floor));
    }
    if (filters.min_p > 0) floor = std::max(floor, peak_ + std::log(std::min(filters.min_p, 1.0F)));
    if (filters.top_p < 1) {
      // Tokens lighter than an even share of what top_p drops are dropped, however many they are.
      const auto light = static_cast<float>(std::log((1 - filters.top_p) * whole / size_));
      floor = floor_for_mass(collect(std::max(floor, peak_ + std::min(light, 0.0F) - kSlack)), filters.top_p * whole);
    }
    return floor;
  }

  /// The Gumbel-max draw among the tokens from `floor` up.
  Token draw(const RandomKey& key, int noise_offset, float temperature, float floor, Token argmax) const {
    const auto score = [&](Token token, float unit) { return z_[token] / temperature - std::log(-std::log(unit)); };
    Token best = argmax;
    float best_score = score(best, to_unit(random_word(key, noise_offset + best)));
    for (int run = 0; run < runs_; ++run) {
      const float gap = best_score - run_peaks_[run] / temperature - kSlack - 1e-6F * std::abs(best_score);
      if (run_peaks_[run] < floor || !(gap <= kGreatestGumbel)) continue;
      // The noise is at most -ln(1 - u), which spares nearly every token its logarithms.
      const float reach = std::exp(-gap);
      for (Token first = run * kRunTokens; first < (run + 1) * kRunTokens; first += 4) {
        const auto words = std::bit_cast<std::array<uint32_t, 4>>(random_block(key, (noise_offset + first) / 4));
        for (Token token = first; token < std::min(first + 4, size_); ++token) {
          const float unit = to_unit(words[token - first]);
          if (1 - unit > reach || z_[token] < floor) continue;
          if (const float value = score(token, unit); value > best_score || (value == best_score && token < best)) {
            best = token;
            best_score = value;
          }
        }
      }
    }
    return best;
  }

 private:
  /// Orders indices by falling value, and the lower index first among equals.
  struct Greater {
    const float* values;
    bool operator()(int a, int b) const { return values[a] > values[b] || (values[a] == values[b] && a < b); }
  };

  static float nth_greatest(std::span<int> indices, int n, const float* values) {
    std::nth_element(indices.begin(), indices.begin() + n, indices.end(), Greater{values});
    return values[indices[n]];
  }

  /// The tokens from `floor` up. The list lasts until the next call.
  std::span<Token> collect(float floor) {
    size_t count = 0;
    for (int run = 0; run < runs_; ++run) {
      if (run_peaks_[run] < floor) continue;
      for (Token token = run * kRunTokens; token < std::min(size_, (run + 1) * kRunTokens); ++token) {
        candidates_[count] = token;
        count += z_[token] >= floor ? 1 : 0;
      }
    }
    return {candidates_, count};
  }

  /// A floor that at least `count` tokens reach: the peaks of that many runs do.
  float bound_for_top(int count) {
    if (count == 1) return peak_;
    if (count > runs_) return -kInfinity;
    for (int run = 0; run < runs_; ++run) candidates_[run] = run;
    return nth_greatest({candidates_, static_cast<size_t>(runs_)}, count - 1, run_peaks_);
  }

  double mass(std::span<const Token> tokens) const {
    double sum = 0;
    for (const Token token : tokens) sum += weights_[token];
    return sum;
  }

  /// The z of the token with which the likeliest of `tokens` reach `target`, or else the least.
  float floor_for_mass(std::span<Token> tokens, double target) const {
    while (tokens.size() > 1) {
      const size_t half = tokens.size() / 2;
      nth_greatest(tokens, static_cast<int>(half), z_);
      if (const double likelier = mass(tokens.first(half)); likelier >= target) {
        tokens = tokens.first(half);
      } else {
        target -= likelier;
        tokens = tokens.subspan(half);
      }
    }
    return z_[tokens.front()];
  }

  int size_;
  int runs_;
  float* z_ = nullptr;
  float* weights_ = nullptr;  ///< exp(z - peak).
  float* run_peaks_ = nullptr;
  Token* candidates_ = nullptr;
  float peak_ = 0;
  ExponentialSums sums_;
};

void guide(const Kernels& kernels, const SummarizeOp& op, const Draw& draw, std::span<float> logits, float* scratch) {
  std::copy_n(op.unconditional.row<float>(draw.partner), logits.size(), scratch);
  if (op.soft_cap > 0) kernels.soft_cap(scratch, op.logits.cols, op.soft_cap);
  for (size_t t = 0; t < logits.size(); ++t) logits[t] = scratch[t] + draw.guidance * (logits[t] - scratch[t]);
}

void keep_only(std::span<float> logits, TokenRange range) {
  const auto place = [&](Token token) { return logits.begin() + std::clamp<ptrdiff_t>(token, 0, std::ssize(logits)); };
  std::fill(logits.begin(), place(range.first), -kInfinity);
  std::fill(place(range.end), logits.end(), -kInfinity);
}

void adjust(std::span<float> logits, std::span<const Adjustment> adjustments) {
  for (const Adjustment& adjustment : adjustments) {
    const float x = logits[adjustment.token] + adjustment.bias;
    logits[adjustment.token] = (x < 0 ? x * adjustment.repetition : x / adjustment.repetition) - adjustment.penalty;
  }
}

RowSummary unsound_summary(const Draw& draw) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  RowSummary summary = {.argmax = {0, kNan}, .draw = {0, kNan}, .entropy = kNan};
  for (Token token = 0; token < draw.top_count; ++token) summary.top[token] = {token, kNan};
  return summary;
}

RowSummary summarize(Distribution& distribution, const Draw& draw, int noise_offset) {
  if (!distribution.sound()) return unsound_summary(draw);
  const std::span<const Token> top = distribution.top(std::max(draw.top_count, 1));
  const TokenProbability argmax = distribution.of(top.front());
  RowSummary summary = {.argmax = argmax, .draw = argmax, .entropy = distribution.entropy()};
  for (int i = 0; i < draw.top_count; ++i) summary.top[i] = distribution.of(top[i]);
  if (draw.draw_temperature > 0) {
    const float floor = distribution.floor_of(draw.filters);
    summary.kept_mass = distribution.share_from(floor);
    summary.draw =
        distribution.of(distribution.draw(draw.key, noise_offset, draw.draw_temperature, floor, argmax.token));
  }
  return summary;
}

}  // namespace

void run_summarize(Workers& workers, const SummarizeOp& op, const Program& program, std::span<RowSummary> summaries) {
  const Kernels& kernels = workers.kernels();
  workers.for_each(op.logits.rows, Distribution::scratch_floats(op.logits.cols), [&](int row, float* scratch) {
    const Draw& draw = program.draws[op.first_draw + row];
    const std::span<float> logits(op.logits.row<float>(row), op.logits.cols);
    if (op.soft_cap > 0) kernels.soft_cap(logits.data(), op.logits.cols, op.soft_cap);
    if (draw.partner >= 0) guide(kernels, op, draw, logits, scratch);
    adjust(logits, std::span(program.adjustments).subspan(draw.first_adjustment, draw.adjustment_count));
    keep_only(logits, draw.drawable);
    if (op.allowed) {
      const std::span words(op.allowed.row<uint32_t>(row), op.allowed.cols);
      apply_bitmask(words, logits.data(), DType::f32, op.logits.cols);
    }

    Distribution distribution(kernels, logits, draw.temperature, scratch);
    summaries[op.first_draw + row] = summarize(distribution, draw, op.noise_offset);
    if (op.probabilities) distribution.write_probabilities(kernels, op.probabilities.row<float>(row));
  });
}

}  // namespace impasto::cpu

#include "backend/reference/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include <fmt/core.h>

namespace impasto::test {
namespace {

std::string outside(const std::string& what, double actual, double least, double most) {
  if (actual >= least && actual <= most) return {};
  return fmt::format("    {} is {:.8g}, expected {:.8g} to {:.8g}\n", what, actual, least, most);
}

}  // namespace

Sampler::Sampler(const SummarizeOp& op, std::span<const Approx> logits, std::span<const Approx> partner,
                 std::span<const Adjustment> adjustments, std::span<const Approx> allowed, const Draw& draw)
    : draw_(draw), noise_offset_(op.noise_offset) {
  const double soft_cap = op.soft_cap;
  const auto capped = [&](double x) { return soft_cap > 0 ? soft_cap * std::tanh(x / soft_cap) : x; };
  double inherited = 0;
  for (const Approx& x : logits) {
    z_.push_back(capped(x.value));
    inherited = std::max(inherited, x.error);
  }
  for (size_t token = 0; token < partner.size(); ++token) {
    const double u = capped(partner[token].value);
    // Guidance magnifies the error of both rows, however small the result.
    const double error =
        logits[token].error + partner[token].error + 4 * kFloatRoundoff * (std::abs(u) + std::abs(z_[token]));
    inherited = std::max(inherited, (1 + draw.guidance) * error);
    z_[token] = u + draw.guidance * (z_[token] - u);
  }
  for (const Adjustment& adjustment : adjustments) {
    const double x = z_[adjustment.token] + adjustment.bias;
    z_[adjustment.token] = (x < 0 ? x * adjustment.repetition : x / adjustment.repetition) - adjustment.penalty;
  }
  for (size_t token = 0; token < z_.size() && !allowed.empty(); ++token) {
    if ((static_cast<int64_t>(allowed[token / 32].value) >> (token % 32) & 1) == 0) z_[token] = -HUGE_VAL;
  }
  for (Token token = 0; token < std::ssize(z_); ++token) {
    if (!draw.drawable.contains(token)) z_[token] = -HUGE_VAL;
  }
  double largest = 0;
  for (double& z : z_) {
    z /= draw.temperature;
    if (std::isfinite(z)) largest = std::max(largest, std::abs(z));
  }
  const double best = std::ranges::max(z_);
  if (!std::isfinite(best) || std::ranges::any_of(z_, [](double z) { return std::isnan(z); })) return;

  for (const double z : z_) p_.push_back(std::exp(z - best));
  const double total = std::accumulate(p_.begin(), p_.end(), 0.0);
  for (double& p : p_) p /= total;
  z_error_ = 8 * kFloatRoundoff * (largest + soft_cap / draw.temperature) + inherited / draw.temperature;
  p_error_ = std::expm1(2 * z_error_) + kFloatRoundoff * (64 + 4 * std::sqrt(static_cast<double>(z_.size())));

  order_.resize(z_.size());
  std::iota(order_.begin(), order_.end(), 0);
  const auto likelier = [&](Token a, Token b) { return z_[a] != z_[b] ? z_[a] > z_[b] : a < b; };
  if (draw.filters.top_p < 1) {
    std::ranges::sort(order_, likelier);
  } else {
    const auto needed = std::min<ptrdiff_t>(std::ssize(order_), std::max(kMostTopTokens, draw.filters.top_k));
    std::ranges::partial_sort(order_, order_.begin() + needed, likelier);
  }
}

std::vector<Approx> Sampler::logits() const {
  std::vector<Approx> logits(z_.size(), kAnything);
  for (size_t t = 0; t < p_.size(); ++t) logits[t] = {z_[t] * draw_.temperature, z_error_ * draw_.temperature};
  return logits;
}

std::vector<Approx> Sampler::probabilities() const {
  std::vector<Approx> probabilities(z_.size(), kAnything);
  for (size_t t = 0; t < p_.size(); ++t) probabilities[t] = {p_[t], p_[t] * p_error_};
  return probabilities;
}

double Sampler::score(Token token) const {
  const double u = to_unit(random_word(draw_.key, noise_offset_ + token));
  return z_[token] / draw_.draw_temperature - std::log(-std::log(u));
}

double Sampler::least_kept(int ease) const {
  const Filters& filters = draw_.filters;
  const double best = z_[order_[0]];
  const double merged = ease > 0 ? z_error_ : 0;  // neighbours that float32 may turn into ties
  double least = -kInfinity;
  if (filters.top_k > 0 && filters.top_k < std::ssize(z_)) least = z_[order_[filters.top_k - 1]] - merged;
  if (filters.top_p < 1) {
    double whole = 0;
    for (size_t t = 0; t < z_.size(); ++t) whole += !filters.top_p_within_top_k || z_[t] >= least ? p_[t] : 0;
    const double limit = filters.top_p * whole * (1 + ease * p_error_);
    size_t last = 0;
    double likelier = p_[order_[0]];
    while (last + 1 < order_.size() && likelier < limit) likelier += p_[order_[++last]];
    least = std::max(least, z_[order_[last]] - merged);
  }
  if (filters.min_p > 0) least = std::max(least, best + std::log(filters.min_p) - ease * 2 * z_error_);
  return std::min(least, best);
}

std::string Sampler::probability_faults(const std::string& what, TokenProbability actual) const {
  const double p = p_[actual.token];
  return outside(fmt::format("the probability of {} ({})", what, actual.token), actual.probability,
                 p * (1 - p_error_) - 1e-30, p * (1 + p_error_) + 1e-30);
}

std::string Sampler::rank_faults(const std::string& what, TokenProbability actual, size_t rank) const {
  const Token expected = order_[rank];
  const double gap = std::abs(z_[expected] - z_[actual.token]);
  if (actual.token == expected || (gap > 0 && gap <= 2 * z_error_)) return probability_faults(what, actual);
  return fmt::format("    {} is {} (z {:.8g}), expected {} (z {:.8g})\n", what, actual.token, z_[actual.token],
                     expected, z_[expected]);
}

std::string Sampler::draw_faults(const RowSummary& summary) const {
  if (draw_.draw_temperature == 0) {
    return outside("the greedy draw", summary.draw.token, summary.argmax.token, summary.argmax.token) +
           probability_faults("the draw", summary.draw) +
           outside("kept_mass", summary.kept_mass, 1 - p_error_, 1 + p_error_);
  }
  const double surely = least_kept(-1);
  const double perhaps = least_kept(1);
  double least_mass = 0;
  double most_mass = 0;
  Token expected = 0;
  double best = -kInfinity;
  for (Token t = 0; t < std::ssize(z_); ++t) {
    if (z_[t] >= perhaps) most_mass += p_[t];
    if (z_[t] < surely) continue;
    least_mass += p_[t];
    if (const double each = score(t); each > best) {
      best = each;
      expected = t;
    }
  }
  std::string report = outside("kept_mass", summary.kept_mass, least_mass * (1 - p_error_), most_mass * (1 + p_error_));
  const Token actual = summary.draw.token;
  const double near_tie = 2 * z_error_ / draw_.draw_temperature + 256 * kFloatRoundoff;
  if (z_[actual] < perhaps || score(actual) < best - near_tie) {
    report += fmt::format(
        "    the draw is {} (z {:.8g}, score {:.8g}), expected {} (z {:.8g}, score {:.8g}); z >= {:.8g} is kept\n",
        actual, z_[actual], score(actual), expected, z_[expected], best, surely);
  }
  return report + probability_faults("the draw", summary.draw);
}

std::string Sampler::faults(const RowSummary& summary) const {
  const auto last = static_cast<double>(z_.size() - 1);
  const auto top = std::span(summary.top).first(draw_.top_count);
  std::string report =
      outside("the argmax", summary.argmax.token, 0, last) + outside("the draw", summary.draw.token, 0, last);
  std::set<Token> distinct;
  for (const TokenProbability& each : top) {
    if (report.empty()) report = outside("a top token", each.token, 0, last);
    distinct.insert(each.token);
  }
  if (!report.empty()) return report;
  if (p_.empty())
    return std::isnan(summary.entropy) ? "" : fmt::format("    the entropy is {}, expected NaN\n", summary.entropy);

  if (distinct.size() < top.size()) report = "    a top token is repeated\n";
  for (size_t i = 0; i < top.size() && report.empty(); ++i) report = rank_faults(fmt::format("top[{}]", i), top[i], i);
  double entropy = 0;
  for (const double p : p_) entropy -= p > 0 ? p * std::log(p) : 0;
  const double entropy_error = p_error_ * (1 + entropy);
  return report + rank_faults("the argmax", summary.argmax, 0) + draw_faults(summary) +
         outside("the entropy", summary.entropy, entropy - entropy_error, entropy + entropy_error);
}

std::string describe(const Draw& draw) {
  const Filters& filters = draw.filters;
  return fmt::format("temperatures {} and {}, top_k {}, top_p {}{}, min_p {}, {} adjustments, {} top tokens",
                     draw.temperature, draw.draw_temperature, filters.top_k, filters.top_p,
                     filters.top_p_within_top_k ? " within it" : "", filters.min_p, draw.adjustment_count,
                     draw.top_count);
}

}  // namespace impasto::test

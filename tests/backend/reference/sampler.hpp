#pragma once

#include <span>
#include <string>
#include <vector>

#include "backend/ops.hpp"
#include "backend/reference/shadow.hpp"
#include "backend/sampling.hpp"

namespace impasto::test {

/// The sampler of sampling.hpp for one row, in double precision.
class Sampler {
 public:
  /// `partner` and `allowed` may be empty.
  Sampler(const SummarizeOp& op, std::span<const Approx> logits, std::span<const Approx> partner,
          std::span<const Adjustment> adjustments, std::span<const Approx> allowed, const Draw& draw);

  std::vector<Approx> logits() const;
  std::vector<Approx> probabilities() const;

  /// What is wrong with a back end's summary. It may name another token only where float32 cannot tell the two apart.
  std::string faults(const RowSummary& summary) const;

 private:
  double score(Token token) const;
  /// The least z that the filters keep, with their limits eased (1) or tightened (-1) by the rounding error.
  double least_kept(int ease) const;

  std::string rank_faults(const std::string& what, TokenProbability actual, size_t rank) const;
  std::string probability_faults(const std::string& what, TokenProbability actual) const;
  std::string draw_faults(const RowSummary& summary) const;

  Draw draw_;
  int noise_offset_;
  std::vector<double> z_;
  std::vector<double> p_;     ///< Empty for a row with a NaN or nothing finite.
  std::vector<Token> order_;  ///< Likeliest first, as far as the summary and the filters need.
  double z_error_ = 0;
  double p_error_ = 0;  ///< Relative.
};

std::string describe(const Draw& draw);

}  // namespace impasto::test

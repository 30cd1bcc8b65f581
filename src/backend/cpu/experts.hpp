#pragma once

#include <vector>

#include "backend/cpu/linear.hpp"

namespace impasto::cpu {

void run_route(Workers& workers, const RouteOp& op);

/// Sorts the (row, expert) pairs by expert, and runs both layers as grouped linear ones.
class Experts {
 public:
  Experts(Workers& workers, Linear& linear) : workers_(workers), linear_(linear) {}

  void run(const ExpertsOp& op);

 private:
  void sort_pairs(const ExpertsOp& op);
  void run_layer(const LinearOp& layer, std::span<const int> sources);

  Workers& workers_;
  Linear& linear_;
  std::vector<RowGroup> groups_;  ///< Per expert.
  std::vector<int> sources_;      ///< The input row of each sorted pair.
  std::vector<int> places_;       ///< Where each pair went.
  Scratch activations_;
};

}  // namespace impasto::cpu

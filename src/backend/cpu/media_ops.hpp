#pragma once

#include "backend/cpu/linear.hpp"
#include "backend/cpu/workers.hpp"
#include "backend/media_ops.hpp"

namespace impasto::cpu {

/// The operations of media_ops.hpp. They are a small share of any pass but for their products, so they are made of the
/// kernels that exist and of loops that a compiler can vectorize.
class MediaOps {
 public:
  MediaOps(Workers& workers, Linear& linear) : workers_(workers), linear_(linear) {}

  void run(const MapOp& op);
  void run(const RotateOp& op);
  void run(const ConvolveOp& op);
  void run(const GroupNormOp& op);
  void run(const LocalAttentionOp& op);

 private:
  Workers& workers_;
  Linear& linear_;
  Scratch scratch_;
};

}  // namespace impasto::cpu

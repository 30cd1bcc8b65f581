#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/config.hpp"
#include "image/workspace.hpp"
#include "models/network.hpp"
#include "models/weights.hpp"

namespace impasto::image {

/// The first layers of a Qwen3, whose hidden rows at several depths describe a prompt.
class TextEncoder {
 public:
  /// The config ends at the last tap. The checkpoint's further layers, its head and its tower are ignored.
  TextEncoder(const Config& config, const Weights& root, std::vector<int> taps);

  int vocabulary() const { return network_->shape().vocabulary; }
  int taps() const { return static_cast<int>(taps_.size()); }
  int features() const { return taps() * hidden_; }

  /// The taps side by side, until the next recording. Tokens past `length` are padding, which sees the prompt but
  /// neither itself nor other padding.
  Tensor encode(Workspace& space, std::span<const Token> tokens, int length) const;

 private:
  std::unique_ptr<Network> network_;
  std::vector<int> taps_;
  int hidden_;
};

}  // namespace impasto::image

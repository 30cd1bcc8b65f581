#pragma once

#include <cstddef>
#include <vector>

#include "cache/page_pool.hpp"
#include "models/pass.hpp"

namespace impasto {

/// Where a layer's keys and values are.
struct CachePlace {
  int group = 0;
  int layer = 0;
};

/// What the engine needs to know of a network.
struct NetworkShape {
  int vocabulary = 0;
  int context = 0;  ///< The most positions that it was made for.
  std::vector<CacheGroup> cache_groups;
  size_t state_floats = 0;  ///< The state that one request's canvas carries from pass to pass.

  /// Finds room for one more layer's keys and values.
  CachePlace add_cache_layer(int kv_heads, int head_size, int window);
};

/// A model family's forward pass. It holds views of its weights and no other state.
class Network {
 public:
  Network() = default;
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  virtual ~Network() = default;

  virtual const NetworkShape& shape() const = 0;
  /// Records the pass over pass.batch(), with one summary for each of its summary rows.
  virtual void forward(Pass& pass) const = 0;
};

}  // namespace impasto

#pragma once

#include <cstddef>
#include <memory>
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

/// What a drafter may borrow from the network that it drafts for.
struct Trunk {
  const Matrix* embed_tokens = nullptr;
  float embed_scale = 1;
  std::vector<CachePlace> layers;
  Norm norm;
  Linear lm_head;
  float soft_cap = 0;
};

class Towers;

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
  /// Empty for a network that cannot write token by token.
  virtual Trunk trunk() const { return {}; }

  /// What turns media into embeddings. Null for a model of text alone.
  std::shared_ptr<const Towers> towers;
};

}  // namespace impasto

#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <vector>

#include "backend/cuda/staging.hpp"
#include "backend/program.hpp"

namespace impasto::cuda {

using Graph = Owned<cudaGraphExec_t>;

/// Records what `enqueue` launches on the stream, and runs none of it.
Graph capture(Stream& stream, const std::function<void()>& enqueue);

/// The programs that ran last. One that comes a second time is captured, and replayed from then on.
class GraphCache {
 public:
  GraphCache(const Allocator& allocator, Stream& stream) : allocator_(allocator), stream_(stream) {}

  /// Starts the launches that `enqueue` makes, which may depend only on the operations, the inputs and the geometry.
  void launch(const Program& program, const Geometry& geometry, const std::function<void()>& enqueue);

 private:
  struct Entry {
    Geometry geometry;
    std::vector<Input> inputs;
    std::vector<Op> ops;
    Graph graph{nullptr, cudaGraphExecDestroy};
  };

  void drop_stale_graphs();

  const Allocator& allocator_;
  Stream& stream_;
  std::list<Entry> entries_;  ///< The most recent first.
  uint64_t generation_ = 0;
};

}  // namespace impasto::cuda

#include "backend/cuda/graphs.hpp"

#include <algorithm>

namespace impasto::cuda {
namespace {

constexpr size_t kMostPrograms = 64;

}  // namespace

Graph capture(Stream& stream, const std::function<void()>& enqueue) {
  // Relaxed, because scratch memory may grow and cuBLAS may load a kernel on the way.
  check(cudaStreamBeginCapture(stream.handle(), cudaStreamCaptureModeRelaxed), "recording a graph");
  cudaGraph_t recorded = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (cudaStreamEndCapture(stream.handle(), &recorded) == cudaSuccess) cudaGraphDestroy(recorded);
    throw;
  }
  check(cudaStreamEndCapture(stream.handle(), &recorded), "recording a graph");
  const Owned<cudaGraph_t> owner(recorded, cudaGraphDestroy);
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiate(&graph, recorded, cudaGraphInstantiateFlagUseNodePriority), "building a graph");
  return {graph, cudaGraphExecDestroy};
}

void GraphCache::drop_stale_graphs() {
  if (generation_ == allocator_.generation()) return;
  generation_ = allocator_.generation();
  for (Entry& entry : entries_) entry.graph.reset();
}

void GraphCache::launch(const Program& program, const Geometry& geometry, const std::function<void()>& enqueue) {
  drop_stale_graphs();
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.geometry == geometry && entry.inputs == program.inputs && entry.ops == program.ops;
  });
  if (found == entries_.end()) {
    enqueue();
    if (entries_.size() == kMostPrograms) entries_.pop_back();
    entries_.push_front({geometry, program.inputs, program.ops});
    return;
  }
  entries_.splice(entries_.begin(), entries_, found);
  if (!found->graph) found->graph = capture(stream_, enqueue);
  check(cudaGraphLaunch(found->graph.get(), stream_.handle()), "launching a graph");
}

}  // namespace impasto::cuda

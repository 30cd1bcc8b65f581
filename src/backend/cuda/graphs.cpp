#include "backend/cuda/graphs.hpp"

#include <algorithm>

namespace impasto::cuda {
namespace {

constexpr size_t kMostPrograms = 64;

/// Whether the GPU takes so long over each kernel that the host stays ahead anyway. It would only idle during a
/// capture.
bool outlasts_launches(const Program& program) {
  constexpr double kProductsPerOp = 2e10;
  double products = 0;
  for (const Op& op : program.ops) {
    if (const auto* linear = std::get_if<LinearOp>(&op)) {
      products += static_cast<double>(linear->in.elements()) * linear->weight->rows();
    } else if (const auto* convolve = std::get_if<ConvolveOp>(&op)) {
      products += static_cast<double>(convolve->out.elements()) * convolve->weight->cols();
    }
  }
  return products > kProductsPerOp * static_cast<double>(program.ops.size());
}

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
    if (outlasts_launches(program)) return;
    if (entries_.size() == kMostPrograms) entries_.pop_back();
    entries_.push_front({geometry, program.inputs, program.ops});
    return;
  }
  entries_.splice(entries_.begin(), entries_, found);
  if (!found->graph) found->graph = capture(stream_, enqueue);
  check(cudaGraphLaunch(found->graph.get(), stream_.handle()), "launching a graph");
}

}  // namespace impasto::cuda

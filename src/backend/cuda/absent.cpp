// Stands in for the whole folder in a build without CUDA.

#include "backend/backend.hpp"
#include "backend/cuda_bitmask.hpp"
#include "core/error.hpp"

namespace impasto {
namespace {

[[noreturn]] void refuse() {
  fail(ErrorKind::unsupported, "this build has no CUDA; install the CUDA toolkit (12 or later) and build again");
}

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(const BackendOptions& /*options*/) { refuse(); }

void apply_bitmask_on_cuda(Tensor /*logits*/, Tensor /*words*/, void* /*stream*/) { refuse(); }

}  // namespace impasto

// Stands in for the whole folder in a build without CUDA.

#include "backend/backend.hpp"
#include "core/error.hpp"

namespace impasto {

std::unique_ptr<Backend> make_cuda_backend(const BackendOptions& /*options*/) {
  fail(ErrorKind::unsupported, "this build has no CUDA; install the CUDA toolkit (12 or later) and build again");
}

}  // namespace impasto

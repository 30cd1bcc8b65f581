#include "backend/cuda/blas_library.hpp"

#include <cstdlib>
#include <string>

#include <dlfcn.h>
#include <glob.h>

#include "core/error.hpp"

namespace impasto::cuda {
namespace {

void* open_library(const char* path) { return dlopen(path, RTLD_NOW | RTLD_LOCAL); }

void* open_first_match(const std::string& pattern) {
  glob_t matches{};
  void* library = nullptr;
  if (glob(pattern.c_str(), 0, nullptr, &matches) == 0) library = open_library(matches.gl_pathv[0]);
  globfree(&matches);
  return library;
}

void* find_library() {
  const std::string name = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
  if (void* library = open_library(name.c_str())) return library;

  // NVIDIA's PyPI packages share one folder from CUDA 13 on (nvidia/cu13/lib), and had one each before.
  for (const char* folder : {IMPASTO_CUDA_TOOLKIT "/lib64", IMPASTO_CUDA_TOOLKIT "/lib",
                             IMPASTO_CUDA_TOOLKIT "/../cublas/lib", "/usr/local/cuda/lib64"}) {
    if (void* library = open_library(fmt::format("{}/{}", folder, name).c_str())) return library;
  }
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    const char* prefix = std::getenv(variable);
    if (prefix == nullptr) continue;
    void* library = open_first_match(fmt::format("{}/lib/python3*/site-packages/nvidia/*/lib/{}", prefix, name));
    if (library != nullptr) return library;
  }
  fail(ErrorKind::device, "CUDA needs cuBLAS, and {} was not found; install it, or add its folder to LD_LIBRARY_PATH",
       name);
}

template <typename Function>
void look_up(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr) fail(ErrorKind::device, "the installed cuBLAS has no {}; install a newer one", name);
}

BlasLibrary load() {
  void* library = find_library();
  BlasLibrary blas{};
  look_up(library, "cublasLtCreate", blas.create);
  look_up(library, "cublasLtDestroy", blas.destroy);
  look_up(library, "cublasLtGetStatusString", blas.describe_status);
  look_up(library, "cublasLtMatmulDescInit_internal", blas.init_product);
  look_up(library, "cublasLtMatmulDescSetAttribute", blas.set_product);
  look_up(library, "cublasLtMatrixLayoutInit_internal", blas.init_layout);
  look_up(library, "cublasLtMatmulPreferenceInit_internal", blas.init_preference);
  look_up(library, "cublasLtMatmulPreferenceSetAttribute", blas.set_preference);
  look_up(library, "cublasLtMatmulAlgoGetHeuristic", blas.choose_algorithm);
  look_up(library, "cublasLtMatmul", blas.multiply);
  return blas;
}

}  // namespace

const BlasLibrary& blas_library() {
  static const BlasLibrary library = load();
  return library;
}

}  // namespace impasto::cuda

#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "backend/cpu/kernels.hpp"

namespace impasto::cpu {

inline constexpr int kMostThreads = 1024;

/// make_cpu_backend on a chosen one of supported_kernels().
std::unique_ptr<Backend> make_backend(const BackendOptions& options, const Kernels& kernels);

}  // namespace impasto::cpu

# shellcheck shell=bash
# Finds the CUDA toolkit, or gets it from NVIDIA's packages on PyPI.

# Prints the newest CUDA version that the driver runs, such as 13.0; nothing without a working driver.
driver_cuda_version() {
  { nvidia-smi 2>/dev/null || true; } | sed -nE 's/.*CUDA[A-Z ]* Version *: *([0-9]+\.[0-9]+).*/\1/p'
}

installed_nvcc() {
  command -v "${CUDACXX:-nvcc}" || command -v "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" || true
}

# choose_cuda with-driver|always: adds to cmake_options. "always" compiles CUDA even where it cannot run.
choose_cuda() {
  local driver nvcc
  driver=$(driver_cuda_version)
  nvcc=$(installed_nvcc)
  if [[ " ${IMPASTO_CMAKE_ARGS:-} " == *" -DIMPASTO_CUDA=OFF "* ]]; then return; fi
  if [[ $nvcc && ($driver || $1 == always) ]]; then
    cmake_options+=(-DCMAKE_CUDA_COMPILER="$nvcc")
  elif [[ -z $driver ]] || ! fetch_cuda_toolkit "${driver%.*}" "${driver#*.}"; then
    cmake_options+=(-DIMPASTO_CUDA=OFF)
  fi
}

# fetch_cuda_toolkit MAJOR MINOR: no newer than the driver, which could not compile the toolkit's PTX.
fetch_cuda_toolkit() {
  local toolkit library
  if (($1 < 13)); then
    say "building for the CPU only: PyPI has nvcc from CUDA 13 on, and this driver runs $1.$2;" \
      "install a CUDA $1 toolkit, or driver 580 or later"
    return 1
  fi
  require_packages "${PYTHON_PACKAGES[@]}"
  if ! python_environment cuda-toolkit <<<"cuda-toolkit[nvcc,nvvm,crt,cudart,cccl,cublas]>=$1,<$1.$(($2 + 1))"; then
    say "building for the CPU only: the CUDA toolkit did not install; delete $build to try again"
    return 1
  fi

  # The packages leave out the links that nvcc and CMake look for.
  toolkit=$(echo "$cache"/cuda-toolkit/lib/python*/site-packages/nvidia/cu"$1")
  ln -sfn lib "$toolkit/lib64"
  for library in "$toolkit"/lib/lib*.so."$1"; do ln -sfn "${library##*/}" "${library%.*}"; done
  cmake_options+=(-DCMAKE_CUDA_COMPILER="$toolkit/bin/nvcc" -DCUDAToolkit_ROOT="$toolkit")
  library_folders+=$toolkit/lib\;
}

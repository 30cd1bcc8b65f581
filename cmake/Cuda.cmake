# Decides whether the CUDA back end is built, and sets IMPASTO_HAS_CUDA.
set(IMPASTO_HAS_CUDA OFF)

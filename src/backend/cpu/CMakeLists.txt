find_package(hwy 1.0.3 REQUIRED)

impasto_module(cpu PUBLIC impasto_core PRIVATE hwy::hwy Threads::Threads FOLDERS integer)
# Kernels fuse a product and a sum only where they say so: a result must not depend on how its loop was compiled.
target_compile_options(impasto_cpu PRIVATE -ffp-contract=off)

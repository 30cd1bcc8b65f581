impasto_module(kv PUBLIC impasto_core)
# GCC vectorizes the rotations only at -O3.
set_source_files_properties(kv_turboquant.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off")

add_subdirectory(cpu)
add_subdirectory(cuda)
target_link_libraries(impasto_cpu PUBLIC impasto_kv)
target_link_libraries(impasto_cuda PUBLIC impasto_kv)

add_library(impasto_backend INTERFACE)
target_link_libraries(impasto_backend INTERFACE impasto_core impasto_cpu impasto_cuda)

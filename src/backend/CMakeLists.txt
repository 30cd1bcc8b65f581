add_subdirectory(cpu)
add_subdirectory(cuda)

add_library(impasto_backend INTERFACE)
target_link_libraries(impasto_backend INTERFACE impasto_core impasto_cpu impasto_cuda)

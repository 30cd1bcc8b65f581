if(NOT IMPASTO_HAS_CUDA)
  add_library(impasto_cuda STATIC absent.cpp)
  target_link_libraries(impasto_cuda PUBLIC impasto_core PRIVATE impasto_warnings)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp kernels/*.cu)
list(FILTER sources EXCLUDE REGEX "/absent\\.cpp$")
add_library(impasto_cuda STATIC ${sources})
target_include_directories(impasto_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(impasto_cuda PUBLIC impasto_core PRIVATE impasto_warnings Threads::Threads ${CMAKE_DL_LIBS})

# Kernels call constexpr functions that the host shares, such as the random numbers.
set(nvcc_options --expt-relaxed-constexpr -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers)
if(IMPASTO_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings)
endif()
target_compile_options(impasto_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")

file(REAL_PATH ${CMAKE_CUDA_COMPILER} nvcc)
cmake_path(GET nvcc PARENT_PATH toolkit_programs)
cmake_path(GET toolkit_programs PARENT_PATH toolkit)
set_source_files_properties(blas_library.cpp PROPERTIES COMPILE_DEFINITIONS "IMPASTO_CUDA_TOOLKIT=\"${toolkit}\"")

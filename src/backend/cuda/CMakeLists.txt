if(NOT IMPASTO_HAS_CUDA)
  add_library(impasto_cuda STATIC absent.cpp)
  target_link_libraries(impasto_cuda PUBLIC impasto_core PRIVATE impasto_warnings)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp */*.cpp kernels/*.cu packed/*.cu)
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

# Hopper's own instructions exist only in sm_90a, which no other chip runs, so these kernels are built for it alone.
file(GLOB hopper_sources CONFIGURE_DEPENDS hopper/*.cu)
if(hopper_sources)
  add_library(impasto_hopper OBJECT ${hopper_sources})
  set_target_properties(impasto_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(impasto_hopper PRIVATE ${nvcc_options} -gencode=arch=compute_90a,code=sm_90a)
  target_link_libraries(impasto_hopper PRIVATE impasto_core)
  target_sources(impasto_cuda PRIVATE $<TARGET_OBJECTS:impasto_hopper>)
endif()

file(REAL_PATH ${CMAKE_CUDA_COMPILER} nvcc)
cmake_path(GET nvcc PARENT_PATH toolkit_programs)
cmake_path(GET toolkit_programs PARENT_PATH toolkit)
set_source_files_properties(blas_library.cpp PROPERTIES COMPILE_DEFINITIONS "IMPASTO_CUDA_TOOLKIT=\"${toolkit}\"")

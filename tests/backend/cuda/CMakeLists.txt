if(IMPASTO_HAS_CUDA)
  impasto_tests(cuda impasto_cuda)
  target_include_directories(cuda_tests SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
endif()

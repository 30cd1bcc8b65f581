cmake_minimum_required(VERSION 3.22)
project(impasto VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Inference for autoregressive and diffusion language models, with structured output")

set(IMPASTO_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO (when nvcc is found)")
option(IMPASTO_PYTHON "Build the Python package; needs nanobind" OFF)
option(IMPASTO_TESTS "Build the tests and benchmarks" OFF)
option(IMPASTO_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(cmake/Modules.cmake)
include(cmake/Cuda.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)

# Bottom layer first: a module may use only those before it.
set(IMPASTO_LAYERS core backend text checkpoint media cache models grammar decode engine music image server cli)
foreach(layer IN LISTS IMPASTO_LAYERS)
  if(EXISTS ${PROJECT_SOURCE_DIR}/src/${layer}/CMakeLists.txt)
    add_subdirectory(src/${layer})
  endif()
endforeach()

if(IMPASTO_PYTHON)
  add_subdirectory(python)
endif()
if(NOT SKBUILD)
  include(cmake/Install.cmake)
endif()

if(IMPASTO_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

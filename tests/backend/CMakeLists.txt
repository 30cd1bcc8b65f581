# The reference and the table of cases. Unlike other test code they are optimized, because they do real arithmetic.
file(GLOB case_sources CONFIGURE_DEPENDS cases/*.cpp reference/*.cpp)
add_library(backend_cases STATIC ${case_sources})
target_include_directories(backend_cases PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(backend_cases PUBLIC impasto_kv PRIVATE impasto_warnings)
target_compile_options(backend_cases PRIVATE -O2)

impasto_tests(backend backend_cases impasto_backend)
impasto_test_program(kv_probe SOURCES kv_probe.cpp LIBRARIES impasto_backend)

find_package(benchmark QUIET)
if(benchmark_FOUND)
  impasto_test_program(ops_benchmark SOURCES ${PROJECT_SOURCE_DIR}/benchmarks/ops_benchmark.cpp
                       LIBRARIES backend_cases impasto_backend benchmark::benchmark)
else()
  message(STATUS "Google Benchmark was not found, so ops_benchmark is left out")
endif()

# How every library and test program of the project is declared.

find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let one cache serve every clone, pip's too.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

add_library(impasto_warnings INTERFACE)
# Designated initializers leave out the fields that keep their defaults.
target_compile_options(impasto_warnings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;$<$<BOOL:${IMPASTO_WERROR}>:-Werror>>")

# impasto_module(NAME [PUBLIC libraries...] [PRIVATE libraries...] [FOLDERS subfolders...])
# Builds this folder's sources into the static library impasto_NAME.
function(impasto_module name)
  cmake_parse_arguments(ARG "" "" "PUBLIC;PRIVATE;FOLDERS" ${ARGN})
  list(TRANSFORM ARG_FOLDERS APPEND "/*.cpp")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${ARG_FOLDERS})
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(impasto_${name} STATIC ${sources})
  target_include_directories(impasto_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(impasto_${name} PUBLIC ${ARG_PUBLIC} PRIVATE impasto_warnings ${ARG_PRIVATE})
endfunction()

# impasto_hide_static_libraries(TARGET)
# Keeps a shared object's CUDA runtime apart from any other in the process, such as PyTorch's.
function(impasto_hide_static_libraries target)
  target_link_options(${target} PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)
endfunction()

# impasto_test_program(NAME SOURCES files... LIBRARIES libraries...)
# A program under build/tests. Test code is not optimized: it compiles several times faster that way.
function(impasto_test_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE impasto_warnings ${ARG_LIBRARIES})
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

# impasto_tests(NAME libraries...)
# Builds this folder's *_test.cpp into build/tests/NAME_tests and registers it with CTest.
function(impasto_tests name)
  file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
  impasto_test_program(${name}_tests SOURCES ${sources} LIBRARIES GTest::gmock GTest::gtest_main ${ARGN})
  add_test(NAME ${name} COMMAND ${name}_tests --gtest_brief=1)
endfunction()

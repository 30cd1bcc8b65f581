find_package(CLI11 REQUIRED)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

impasto_module(cli PUBLIC impasto_engine impasto_image PRIVATE CLI11::CLI11 PkgConfig::UTF8PROC)
# Parsing flags takes no time to run, but CLI11 takes long to optimize.
set_source_files_properties(flags.cpp PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS IMPASTO_VERSION="${PROJECT_VERSION}")

file(GLOB commands CONFIGURE_DEPENDS commands/*.cpp)
if(NOT TARGET impasto_server)
  list(FILTER commands EXCLUDE REGEX "/serve\\.cpp$")
endif()
add_executable(impasto main.cpp ${commands})
target_link_libraries(impasto PRIVATE impasto_cli impasto_warnings
  $<TARGET_NAME_IF_EXISTS:impasto_music> $<TARGET_NAME_IF_EXISTS:impasto_server>)
set_target_properties(impasto PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

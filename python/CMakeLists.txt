find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE impasto_engine impasto_image impasto_music impasto_warnings)
target_compile_definitions(_core PRIVATE IMPASTO_VERSION="${PROJECT_VERSION}")
impasto_hide_static_libraries(_core)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION impasto)
  install(TARGETS impasto RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  # With this build folder on its path, Python imports the package as it stands in the checkout.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/impasto)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/impasto)
  file(GLOB modules CONFIGURE_DEPENDS impasto/*.py*)
  foreach(module IN LISTS modules)
    cmake_path(GET module FILENAME name)
    file(CREATE_LINK ${module} ${CMAKE_CURRENT_BINARY_DIR}/impasto/${name} SYMBOLIC)
  endforeach()
endif()

# The shared library of the public API, what `cmake --install` lays out, and the Debian package of that.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_library(impasto_library SHARED)
add_library(impasto::impasto ALIAS impasto_library)
foreach(layer IN LISTS IMPASTO_LAYERS)
  if(TARGET impasto_${layer} AND NOT layer MATCHES "^(backend|cli)$")
    target_sources(impasto_library PRIVATE $<TARGET_OBJECTS:impasto_${layer}>)
    target_link_libraries(impasto_library PRIVATE impasto_${layer})
  endif()
endforeach()
target_include_directories(impasto_library PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(impasto_library PUBLIC cxx_std_20)
impasto_hide_static_libraries(impasto_library)
set_target_properties(impasto_library PROPERTIES
  OUTPUT_NAME impasto EXPORT_NAME impasto LINKER_LANGUAGE CXX
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/impasto)
install(TARGETS impasto)
install(TARGETS impasto_library EXPORT impasto)
install(DIRECTORY include/impasto TYPE INCLUDE)
install(EXPORT impasto NAMESPACE impasto:: FILE impasto-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(impasto-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/impasto-config-version.cmake DESTINATION ${package_folder})
install(FILES README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The Impasto maintainers")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "${PROJECT_DESCRIPTION}")
  set(CPACK_PACKAGE_DESCRIPTION "The impasto command with its server, and the C++ library with its headers.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  include(CPack)
endif()

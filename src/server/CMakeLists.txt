option(IMPASTO_SERVER "Build `impasto serve`, which needs Boost's headers" ON)
if(NOT IMPASTO_SERVER)
  return()
endif()

find_package(Boost 1.74 CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)

impasto_module(server PUBLIC impasto_engine impasto_image PRIVATE impasto_media impasto_music Boost::headers OpenSSL::Crypto)
target_compile_definitions(impasto_server PRIVATE IMPASTO_VERSION="${PROJECT_VERSION}")
# A request spends microseconds in Beast, which takes long to optimize.
set_source_files_properties(http.cpp PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O1>)

# The page as the inside of a string literal, rewritten only when it changes.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS playground.html)
file(READ playground.html page HEX)
string(REGEX REPLACE "(..)" "\\\\x\\1" page "${page}")
file(CONFIGURE OUTPUT generated/playground_html.inc CONTENT "\"@page@\"\n" @ONLY)
target_include_directories(impasto_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

find_package(CURL 7.68 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

impasto_module(checkpoint PUBLIC impasto_core PRIVATE CURL::libcurl OpenSSL::Crypto)
set_source_files_properties(http.cpp PROPERTIES COMPILE_DEFINITIONS IMPASTO_VERSION="${PROJECT_VERSION}")

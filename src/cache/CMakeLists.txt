pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)

impasto_module(cache PUBLIC impasto_backend impasto_checkpoint PRIVATE PkgConfig::XXHASH)
set_source_files_properties(page_chain.cpp PROPERTIES COMPILE_DEFINITIONS IMPASTO_VERSION="${PROJECT_VERSION}")

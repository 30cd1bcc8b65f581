pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)

impasto_module(cache PUBLIC impasto_backend impasto_checkpoint PRIVATE PkgConfig::XXHASH)

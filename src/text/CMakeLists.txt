pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)

impasto_module(text PUBLIC impasto_core PRIVATE PkgConfig::UTF8PROC PkgConfig::PCRE2 FOLDERS bpe jinja)
target_compile_definitions(impasto_text PRIVATE PCRE2_CODE_UNIT_WIDTH=8)

pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)

impasto_module(grammar PUBLIC impasto_core PRIVATE PkgConfig::UTF8PROC PkgConfig::PCRE2
  FOLDERS automaton gbnf regex schema)
target_compile_definitions(impasto_grammar PRIVATE PCRE2_CODE_UNIT_WIDTH=8)
# At -O2, GCC leaves the loops over mask words scalar.
set_source_files_properties(masks.cpp PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O3>)

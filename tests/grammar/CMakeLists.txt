impasto_tests(grammar impasto_grammar)
target_compile_definitions(grammar_tests PRIVATE IMPASTO_SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/seeds")
impasto_test_program(constraint_probe SOURCES constraint_probe.cpp LIBRARIES impasto_grammar)

# Needs Clang, with -fsanitize=fuzzer-no-link,address,undefined in CMAKE_CXX_FLAGS.
if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  foreach(language json_schema regex gbnf)
    impasto_test_program(${language}_fuzzer SOURCES fuzzer.cpp LIBRARIES impasto_grammar -fsanitize=fuzzer)
    target_compile_definitions(${language}_fuzzer PRIVATE IMPASTO_FUZZED_LANGUAGE=${language})
  endforeach()
endif()

impasto_test_program(span_probe SOURCES span_probe.cpp LIBRARIES impasto_engine)
impasto_test_program(cache_probe SOURCES cache_probe.cpp LIBRARIES impasto_engine)

impasto_tests(engine impasto_engine)
target_compile_definitions(engine_tests PRIVATE IMPASTO_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

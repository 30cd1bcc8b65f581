impasto_tests(decode impasto_decode)
target_sources(decode_tests PRIVATE scripted_model.cpp)

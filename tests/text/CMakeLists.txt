impasto_tests(text impasto_text Threads::Threads)
impasto_test_program(tokenizer_probe SOURCES tokenizer_probe.cpp LIBRARIES impasto_text)

impasto_tests(jinja impasto_text Threads::Threads)
impasto_test_program(chat_template_probe SOURCES chat_template_probe.cpp LIBRARIES impasto_text)

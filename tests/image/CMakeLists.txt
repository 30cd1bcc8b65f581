impasto_tests(image impasto_image)
impasto_test_program(image_probe SOURCES image_probe.cpp LIBRARIES impasto_image)

impasto_tests(core impasto_core)

impasto_tests(cache impasto_cache)

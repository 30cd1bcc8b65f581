impasto_tests(cpu backend_cases impasto_cpu Threads::Threads)

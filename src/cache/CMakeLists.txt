impasto_module(cache PUBLIC impasto_backend)

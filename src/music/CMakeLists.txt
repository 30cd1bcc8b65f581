impasto_module(music PUBLIC impasto_engine)

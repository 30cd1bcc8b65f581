impasto_module(decode PUBLIC impasto_core)

impasto_test_program(vae_probe SOURCES vae_probe.cpp LIBRARIES impasto_image)

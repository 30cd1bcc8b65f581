impasto_module(image PUBLIC impasto_engine impasto_media)

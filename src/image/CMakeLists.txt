impasto_module(image PUBLIC impasto_engine PRIVATE impasto_media)

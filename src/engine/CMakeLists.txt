impasto_module(engine PUBLIC impasto_decode impasto_models impasto_text Threads::Threads
               FOLDERS media prefix speculation)

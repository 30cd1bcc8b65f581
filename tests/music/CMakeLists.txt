impasto_tests(music impasto_music)
target_sources(music_tests PRIVATE tiny_planner.cpp)
impasto_test_program(music_probe SOURCES music_probe.cpp LIBRARIES impasto_music)

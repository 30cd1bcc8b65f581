if(IMPASTO_MEDIA)
  impasto_tests(media impasto_media)
endif()
impasto_test_program(media_probe SOURCES media_probe.cpp LIBRARIES impasto_media)

if(TARGET impasto_server)
  impasto_tests(server impasto_server)
endif()

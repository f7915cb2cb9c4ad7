if(SUBTILE_CUDA)
  # Layouts, decoders and the planner are plain C++, so most of this needs no card.
  subtile_add_test(cuda_tests SOURCES decoder_test.cpp packing_test.cpp parts_test.cpp
                   planner_test.cpp stream_test.cpp
                   LIBRARIES subtile_internal)
endif()

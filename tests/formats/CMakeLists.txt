subtile_add_test(formats_test
  SOURCES calibrated_test.cpp codec_test.cpp layout_test.cpp quantize_test.cpp unprepare_test.cpp
  LIBRARIES subtile_internal)

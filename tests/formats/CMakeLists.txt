subtile_add_test(formats_test
  SOURCES codec_test.cpp layout_test.cpp quantize_test.cpp
  LIBRARIES subtile_internal)

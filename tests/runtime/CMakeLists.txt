subtile_add_test(tensor_test SOURCES tensor_test.cpp LIBRARIES subtile::subtile)

subtile_add_test(llama_attention_plan_test SOURCES plan_test.cpp LIBRARIES subtile_attention_plan)

if(SUBTILE_CUDA)
  subtile_add_test(llama_attention_test SOURCES kernels_test.cu LIBRARIES subtile_attention)
endif()

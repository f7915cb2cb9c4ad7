target_sources(subtile_internal PRIVATE element.cpp gpu_plan.cpp plan.cpp)

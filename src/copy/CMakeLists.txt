target_sources(subtile_internal PRIVATE element.cpp format_job.cpp gpu_plan.cpp plan.cpp)

add_executable(kfuse_ulp_sweep ulp_sweep.cpp)
target_link_libraries(kfuse_ulp_sweep PRIVATE kfuse::kfuse fmt::fmt)

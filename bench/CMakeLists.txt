find_package(benchmark REQUIRED)

# It is not linked to the library here, because the tests use it with the library's objects.
add_library(kfuse_workloads STATIC workloads.cpp)
target_include_directories(kfuse_workloads PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)

add_executable(kfuse_bench main.cpp)
target_link_libraries(kfuse_bench PRIVATE kfuse_workloads kfuse::kfuse benchmark::benchmark TBB::tbb)

add_executable(kfuse_gpu_bench gpu.cpp)
target_link_libraries(kfuse_gpu_bench PRIVATE kfuse_workloads kfuse::kfuse nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

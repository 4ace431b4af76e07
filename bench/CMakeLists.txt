find_package(benchmark REQUIRED)

find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
add_custom_command(OUTPUT workloads.inc DEPENDS race/to_cpp.py race/workloads.py
  COMMAND Python3::Interpreter -B -m race.to_cpp ${CMAKE_CURRENT_BINARY_DIR}/workloads.inc
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
add_custom_target(kfuse_workload_table DEPENDS workloads.inc)

# It is not linked to the library here, because the tests use it with the library's objects.
add_library(kfuse_workloads STATIC plain.cpp workloads.cpp)
add_dependencies(kfuse_workloads kfuse_workload_table)
target_include_directories(kfuse_workloads PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(kfuse_workloads PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)

add_executable(kfuse_bench main.cpp host_time.cpp)
target_link_libraries(kfuse_bench PRIVATE kfuse_workloads kfuse::kfuse benchmark::benchmark TBB::tbb)

add_executable(kfuse_gpu_bench gpu.cpp)
target_link_libraries(kfuse_gpu_bench PRIVATE kfuse_workloads kfuse::kfuse nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

add_executable(kfuse_training_bench training.cpp)
target_link_libraries(kfuse_training_bench PRIVATE kfuse_autograd kfuse::kfuse fmt::fmt nlohmann_json::nlohmann_json)

# The race links this with a model. Here it gets the warnings and the linter.
add_library(kfuse_built_bench OBJECT built.c)
target_link_libraries(kfuse_built_bench PRIVATE kfuse::runtime)

find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp cache/*.cpp ir/*.cpp jit/*.cpp fusion/*.cpp runtime/*.cpp)
file(GLOB interpreter CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/ir/interpreter*.cpp)
add_executable(kfuse_tests ${sources} ${interpreter})
target_link_libraries(kfuse_tests PRIVATE kfuse_objects kfuse_workloads GTest::gmock GTest::gtest_main
  nlohmann_json::nlohmann_json)
# The tests spend their time in the library and the interpreter, and compile twice as fast this way.
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O0)
gtest_discover_tests(kfuse_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
set(python ${Python3_EXECUTABLE} -B)
set(here ${CMAKE_CURRENT_SOURCE_DIR})
add_test(NAME Layering COMMAND ${python} ${here}/layering_test.py)
add_test(NAME InstalledPackage COMMAND ${python} ${here}/install/install_test.py ${PROJECT_BINARY_DIR})
add_test(NAME Gpt2Example COMMAND ${python} ${here}/examples/gpt2_test.py $<TARGET_FILE:kfuse_gpt2>)
add_test(NAME Demo COMMAND kfuse_demo)
add_test(NAME UlpSample COMMAND kfuse_ulp_sweep 1021)
add_test(NAME BenchmarkChecksItsResults COMMAND kfuse_bench --benchmark_filter=tiny)

# The installed-package test builds this for real. Here it gets the warnings and the linter.
add_library(kfuse_first_program OBJECT install/first_program.cpp)
target_link_libraries(kfuse_first_program PRIVATE kfuse::kfuse)

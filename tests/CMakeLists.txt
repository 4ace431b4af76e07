find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp cache/*.cpp ir/*.cpp jit/*.cpp fusion/*.cpp runtime/*.cpp)
file(GLOB interpreter CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/ir/interpreter*.cpp)
add_executable(kfuse_tests ${sources} ${interpreter})
target_link_libraries(kfuse_tests PRIVATE kfuse_objects kfuse_workloads GTest::gmock GTest::gtest_main)
# The tests spend their time in the library and the interpreter, and compile twice as fast this way.
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O0)
gtest_discover_tests(kfuse_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

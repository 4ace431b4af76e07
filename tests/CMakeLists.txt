find_package(GTest REQUIRED)
include(GoogleTest)

if(NOT KFUSE_TEST_FILES)
  set(KFUSE_TEST_FILES cache/*.cpp ir/*.cpp jit/*.cpp jit/cuda/*.cpp fusion/*.cpp runtime/*.cpp random/*.cpp survival/*.cpp)
endif()
file(GLOB sources CONFIGURE_DEPENDS ${KFUSE_TEST_FILES})
list(FILTER sources EXCLUDE REGEX "/exit_test.cpp$")
# The tests spend their time in these and the library. The rest compile twice as fast unoptimised.
file(GLOB busy CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/ir/interpreter*.cpp support/*.cpp)
add_library(kfuse_test_support OBJECT ${busy})
target_link_libraries(kfuse_test_support PUBLIC kfuse_objects fmt::fmt GTest::gmock)
if(NOT CMAKE_CXX_FLAGS_RELEASE MATCHES -O0)
  target_compile_options(kfuse_test_support PRIVATE -O1)
endif()
kfuse_unite(kfuse_test_support)

add_executable(kfuse_tests ${sources})
target_link_libraries(kfuse_tests PRIVATE kfuse_test_support kfuse_objects kfuse_workloads GTest::gtest_main
  kfuse_autograd nlohmann_json::nlohmann_json)
target_compile_options(kfuse_tests PRIVATE -O0)
target_link_options(kfuse_tests PRIVATE LINKER:--wrap=_Znwm,--wrap=mprotect)  # See support/system_faults.hpp.
kfuse_unite(kfuse_tests)

# The library needs none of these. Its tests need them for the stand-in driver, and for the toolkit's
# occupancy calculator, which is the oracle for ours.
set(toolkit HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda ${PROJECT_SOURCE_DIR}/build/cuda/nvidia/cu13)
find_path(KFUSE_CUDA_INCLUDE_DIR cuda_occupancy.h ${toolkit} PATH_SUFFIXES include)
find_path(KFUSE_NVRTC_INCLUDE_DIR nvrtc.h ${toolkit} PATH_SUFFIXES include)
find_library(KFUSE_NVRTC_LIBRARY NAMES nvrtc libnvrtc.so.13 libnvrtc.so.12 ${toolkit} PATH_SUFFIXES lib64 lib)
if(KFUSE_CUDA_INCLUDE_DIR AND KFUSE_NVRTC_INCLUDE_DIR AND KFUSE_NVRTC_LIBRARY)
  add_subdirectory(stand_in)
  add_dependencies(kfuse_tests kfuse_stand_in)
  target_include_directories(kfuse_tests SYSTEM PRIVATE ${KFUSE_CUDA_INCLUDE_DIR})
  target_compile_definitions(kfuse_test_support PUBLIC KFUSE_STAND_IN="$<TARGET_FILE:kfuse_stand_in>")
else()
  message(WARNING "NVRTC or the CUDA headers were not found, so the CUDA tests will be skipped")
endif()
gtest_discover_tests(kfuse_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

add_executable(kfuse_exit_tests survival/exit_test.cpp)
target_include_directories(kfuse_exit_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kfuse_exit_tests PRIVATE kfuse::kfuse GTest::gtest_main)
target_compile_options(kfuse_exit_tests PRIVATE -O0)
# A new process has kfuse's threads, and a forked one has none. Under QEMU only forking works.
add_test(NAME Exit COMMAND kfuse_exit_tests
  --gtest_death_test_style=$<IF:$<BOOL:${CMAKE_CROSSCOMPILING}>,fast,threadsafe>)

find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
set(python ${Python3_EXECUTABLE} -B)
set(here ${CMAKE_CURRENT_SOURCE_DIR})
add_test(NAME Layering COMMAND ${python} ${here}/layering_test.py)
add_test(NAME RecentSources COMMAND ${python} ${here}/tools/recent_sources_test.py)
add_test(NAME InstalledPackage COMMAND ${python} ${here}/install/install_test.py ${PROJECT_BINARY_DIR})
add_test(NAME TrainExample COMMAND ${python} ${here}/examples/train_test.py $<TARGET_FILE:kfuse_train>)
if(TARGET kfuse_stand_in)
  add_test(NAME GpuBundle COMMAND ${python} ${here}/tools/gpu_bundle_test.py ${PROJECT_BINARY_DIR} $<TARGET_FILE:kfuse_stand_in>)
  add_test(NAME UlpSampleOfThePtx COMMAND kfuse_ulp_sweep --cuda 100003)
  set(library $<TARGET_FILE:kfuse_stand_in>)
  set_tests_properties(UlpSampleOfThePtx PROPERTIES ENVIRONMENT "KFUSE_CUDA_DRIVER=${library};KFUSE_NVRTC=${library}")
endif()
if(KFUSE_BUILD_PYTHON)
  # Without bytecode, each process that imports a framework would spend seconds parsing it.
  set(bytecode PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=${PROJECT_BINARY_DIR}/bytecode)
  file(GLOB python_tests CONFIGURE_DEPENDS python/*_test.py)
  if(TARGET kfuse_stand_in)
    set(stand_in KFUSE_STAND_IN=$<TARGET_FILE:kfuse_stand_in>)
  endif()
  foreach(file IN LISTS python_tests)
    cmake_path(GET file STEM name)
    add_test(NAME Python.${name} COMMAND ${Python_EXECUTABLE} -m pytest -q ${file})
    # pytest gives 5 if it collects nothing, as when a file needs a framework that is not installed.
    set_tests_properties(Python.${name} PROPERTIES SKIP_RETURN_CODE 5 COST 50
      ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;${bytecode};${stand_in}")
  endforeach()
  # PyTorch brings cuDNN with it.
  find_library(KFUSE_CUDA_STUB cuda ${toolkit} PATH_SUFFIXES lib64/stubs lib/stubs NO_DEFAULT_PATH)
  add_test(NAME CudnnDescriptors COMMAND kfuse_tests --gtest_filter=Cudnn.*)
  set_tests_properties(CudnnDescriptors PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED ENVIRONMENT
    "KFUSE_TEST_CUDNN=${PROJECT_SOURCE_DIR}/build/venv/lib/python${Python3_VERSION_MAJOR}.${Python3_VERSION_MINOR}/site-packages/nvidia/cudnn/lib/libcudnn.so.9;KFUSE_TEST_CUDA_STUB=${KFUSE_CUDA_STUB}")
  add_test(NAME EmbedExample COMMAND ${Python_EXECUTABLE} -m pytest -q ${here}/examples/embed_test.py)
  set_tests_properties(EmbedExample PROPERTIES SKIP_RETURN_CODE 5 COST 50
    ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;KFUSE_BUILD=${PROJECT_BINARY_DIR};${bytecode}")
  add_test(NAME ChatExample COMMAND ${Python_EXECUTABLE} -m pytest -q
    ${here}/examples/chat_test.py ${here}/examples/chat_gguf_test.py)
  set_tests_properties(ChatExample PROPERTIES SKIP_RETURN_CODE 5 COST 50
    ENVIRONMENT "KFUSE_CHAT=$<TARGET_FILE:kfuse_chat>;${bytecode}")
endif()
# Those with a cost start first, so that the cores finish together.
set_tests_properties(InstalledPackage PROPERTIES COST 100)
add_test(NAME Demo COMMAND kfuse_demo)
add_test(NAME UlpSample COMMAND kfuse_ulp_sweep 1021)
add_test(NAME BenchmarkChecksItsResults COMMAND kfuse_bench --benchmark_filter=tiny)

# The installed-package test and those of built programs build these for real. Here they get the
# warnings and the linter.
add_library(kfuse_first_program OBJECT install/first_program.cpp python/run_built.c)
target_link_libraries(kfuse_first_program PRIVATE kfuse::kfuse)

# ./run fuzz builds these for real, with Clang.
file(GLOB fuzzers CONFIGURE_DEPENDS fuzz/*.cpp)
add_library(kfuse_fuzzers OBJECT EXCLUDE_FROM_ALL ${fuzzers})
target_link_libraries(kfuse_fuzzers PRIVATE kfuse_objects fmt::fmt)

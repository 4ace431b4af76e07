cmake_minimum_required(VERSION 3.25)
file(STRINGS include/kfuse/version.h version REGEX "^#define KFUSE_VERSION_[A-Z]+ [0-9]+$")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/kfuse/version.h)
list(TRANSFORM version REPLACE ".* " "")
list(JOIN version . version)
# C is for LLVM's package, which probes its own dependencies with it.
project(kfuse VERSION ${version} DESCRIPTION "JIT kernel-fusion engine" LANGUAGES C CXX)

option(KFUSE_BUILD_TESTS "Build the tests" OFF)
option(KFUSE_BUILD_EXAMPLES "Build the examples, benchmarks and tools" OFF)
option(KFUSE_BUILD_PYTHON "Build the Python package" OFF)
option(KFUSE_BUILD_COMMAND "Build the kfuse command" ON)
option(KFUSE_CROSS_TARGETS "Let kfuse build make code for the other architecture too" ON)
option(KFUSE_RUNTIME_ONLY "Build only the runtime for built programs, which needs no LLVM" OFF)
option(KFUSE_BUNDLE_LIBRARIES "Install the shared libraries that kfuse needs beside it" OFF)
option(KFUSE_UNITY_BUILD "Compile each folder's sources together" ON)
option(KFUSE_WARNINGS_AS_ERRORS "Fail the build on a warning" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)

add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-missing-field-initializers
                    -ffp-contract=off $<$<BOOL:${KFUSE_WARNINGS_AS_ERRORS}>:-Werror>)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/soversion.cmake)
include(cmake/unity.cmake)

# The layers, as objects: the shared library hides their symbols, and the tests need them.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS cache/*.cpp ir/*.cpp jit/*.cpp fusion/*.cpp passes/*.cpp runtime/*.cpp capi/*.cpp)
list(FILTER sources EXCLUDE REGEX "/ir/interpreter[^/]*$")
# The folders that the runtime for built programs leaves out, as paths and as the names of objects.
set(compilers "jit[/_](cuda|cpu[/_](codegen|compile))[^.]*\\.c")
if(KFUSE_RUNTIME_ONLY)
  list(FILTER sources EXCLUDE REGEX ${compilers})
endif()
add_library(kfuse_objects OBJECT ${sources})
target_include_directories(kfuse_objects PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(kfuse_objects
  PUBLIC Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE fmt::fmt-header-only nlohmann_json::nlohmann_json kfuse_xxhash)
target_compile_definitions(kfuse_objects PRIVATE KFUSE_VERSION="${PROJECT_VERSION}")
target_compile_options(kfuse_objects PRIVATE -ffunction-sections -fdata-sections)
set_target_properties(kfuse_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
kfuse_unite(kfuse_objects)

include(cmake/runtime.cmake)
if(KFUSE_RUNTIME_ONLY)
  include(cmake/install.cmake)
  return()
endif()

# Generated CUDA kernels start with this text.
set(prelude "")
foreach(part IN ITEMS elementwise reductions scans sorts memory)
  set(prelude_file ${PROJECT_SOURCE_DIR}/jit/cuda/codegen/prelude/${part}.cuh)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${prelude_file})
  file(READ ${prelude_file} text)
  string(APPEND prelude "${text}\n")
endforeach()
file(CONFIGURE OUTPUT generated/cuda_prelude.inc CONTENT "R\"cuda(@prelude@)cuda\"\n" @ONLY)
target_include_directories(kfuse_objects PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(kfuse_objects PRIVATE kfuse_llvm TBB::tbb PkgConfig::sleef PkgConfig::highway)
# The disk cache tells builds apart by this.
target_link_options(kfuse_objects INTERFACE LINKER:--build-id)

add_library(kfuse SHARED)
add_library(kfuse::kfuse ALIAS kfuse)
target_link_libraries(kfuse PRIVATE kfuse_objects)
target_compile_features(kfuse PUBLIC cxx_std_20)
target_include_directories(kfuse PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# nodelete: a thread that ends after a dlclose still runs the library's clean-up for it.
# wrap: see runtime/system/exit.cpp.
target_link_options(kfuse PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map LINKER:--gc-sections LINKER:-z,nodelete
  LINKER:-Bsymbolic-functions LINKER:--wrap=__cxa_atexit)
# There is no VERSION: the file is named by its soname, so no older soname is left as a link to it.
kfuse_soversion(${PROJECT_SOURCE_DIR}/include soversion)
set_target_properties(kfuse PROPERTIES
  SOVERSION ${soversion} LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)
# Each change to a header would otherwise leave one more library in the build folder.
file(GLOB outdated ${PROJECT_BINARY_DIR}/libkfuse.so.*)
list(REMOVE_ITEM outdated ${PROJECT_BINARY_DIR}/libkfuse.so.${soversion})
if(outdated)
  file(REMOVE ${outdated})
endif()

if(KFUSE_BUILD_COMMAND)
  add_subdirectory(tools/command)
endif()
include(cmake/install.cmake)

if(KFUSE_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(KFUSE_BUILD_EXAMPLES OR KFUSE_BUILD_TESTS)
  add_subdirectory(bench)
  add_subdirectory(examples)
  add_subdirectory(tools)
endif()
if(KFUSE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

add_executable(kfuse_demo demo.cpp)
target_link_libraries(kfuse_demo PRIVATE kfuse::kfuse fmt::fmt)

add_executable(kfuse_softmax_c softmax.c)
target_link_libraries(kfuse_softmax_c PRIVATE kfuse::kfuse)

find_package(OpenMP COMPONENTS CXX)
if(NOT OpenMP_CXX_FOUND)
  message(STATUS "This compiler has no OpenMP, so the GPT-2 example is left out")
  return()
endif()
# Debian keeps each build of OpenBLAS in a folder of its own.
find_library(KFUSE_OPENBLAS_LIBRARY NAMES openblaso openblas PATH_SUFFIXES openblas-openmp REQUIRED)
find_path(KFUSE_OPENBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas-openmp openblas REQUIRED)

add_executable(kfuse_gpt2 gpt2/array.cpp gpt2/files.cpp gpt2/main.cpp gpt2/model.cpp gpt2/weights.cpp)
kfuse_unite(kfuse_gpt2)
target_include_directories(kfuse_gpt2 SYSTEM PRIVATE ${KFUSE_OPENBLAS_INCLUDE_DIR})
target_link_libraries(kfuse_gpt2 PRIVATE
  kfuse::kfuse ${KFUSE_OPENBLAS_LIBRARY} OpenMP::OpenMP_CXX fmt::fmt nlohmann_json::nlohmann_json)

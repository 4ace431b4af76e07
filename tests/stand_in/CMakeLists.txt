find_package(Boost 1.74 REQUIRED COMPONENTS context)
find_program(KFUSE_STAND_IN_COMPILER g++ REQUIRED)  # The hooks in grid.cpp are GCC's.

set(KFUSE_STAND_IN_KERNELS ${CMAKE_CURRENT_BINARY_DIR}/kernels CACHE PATH
  "Where the stand-in keeps the kernels that it has built. Builds can share it.")

add_library(kfuse_stand_in MODULE blas_api.cpp compiler.cpp devices_api.cpp graphs_api.cpp grid.cpp machine.cpp memory.cpp
  nvtx_tool.cpp streams_api.cpp)
kfuse_unite(kfuse_stand_in)
target_include_directories(kfuse_stand_in PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(kfuse_stand_in SYSTEM PRIVATE ${KFUSE_CUDA_INCLUDE_DIR} ${KFUSE_NVRTC_INCLUDE_DIR})
target_link_libraries(kfuse_stand_in PRIVATE Boost::context fmt::fmt ${KFUSE_NVRTC_LIBRARY} ${CMAKE_DL_LIBS})
# The sanitizers would not follow its fibers, and it defines one's hooks itself.
target_compile_options(kfuse_stand_in PRIVATE -O2 -fno-sanitize=all -fno-semantic-interposition)
target_link_options(kfuse_stand_in PRIVATE -fno-sanitize=all)
target_compile_definitions(kfuse_stand_in PRIVATE
  KFUSE_STAND_IN_COMPILER="${KFUSE_STAND_IN_COMPILER}"
  KFUSE_STAND_IN_PRELUDE="${CMAKE_CURRENT_SOURCE_DIR}/host_prelude.cuh"
  KFUSE_STAND_IN_KERNELS="${KFUSE_STAND_IN_KERNELS}")

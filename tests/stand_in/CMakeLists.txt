file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(kfuse_stand_in MODULE ${sources})
kfuse_unite(kfuse_stand_in)
target_include_directories(kfuse_stand_in PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(kfuse_stand_in SYSTEM PRIVATE ${KFUSE_CUDA_INCLUDE_DIR} ${KFUSE_NVRTC_INCLUDE_DIR})
target_link_libraries(kfuse_stand_in PRIVATE fmt::fmt ${KFUSE_NVRTC_LIBRARY} ${CMAKE_DL_LIBS})
# It checks each access of a kernel itself. PTX has instructions that round in other ways.
target_compile_options(kfuse_stand_in PRIVATE -O2 -fno-sanitize=all -fno-semantic-interposition -frounding-math)
target_link_options(kfuse_stand_in PRIVATE -fno-sanitize=all)

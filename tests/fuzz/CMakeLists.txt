# The libFuzzer targets, as a project of their own: they need Clang, and only the parsers' sources.
cmake_minimum_required(VERSION 3.25)
project(kfuse_fuzz LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_FLAGS "-O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -ffunction-sections")
include_directories(${root} ${root}/include)
link_libraries(fmt::fmt nlohmann_json::nlohmann_json)

add_executable(config config.cpp ${root}/fusion/config.cpp)
add_executable(database database.cpp ${root}/runtime/selection/database.cpp
  ${root}/runtime/selection/database_file.cpp ${root}/cache/fork_safe_mutex.cpp)
add_executable(cache cache.cpp ${root}/cache/disk_store.cpp)

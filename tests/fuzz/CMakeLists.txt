# The libFuzzer targets, as a project of their own, since they need Clang.
cmake_minimum_required(VERSION 3.25)
project(kfuse_fuzz LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_FLAGS "-O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -ffunction-sections")
include_directories(${root} ${root}/include)

add_executable(config config.cpp ${root}/fusion/config.cpp)
add_executable(database database.cpp ${root}/runtime/selection/database.cpp
  ${root}/runtime/selection/database_file.cpp ${root}/runtime/system/files.cpp
  ${root}/cache/fork_safe_mutex.cpp)
add_executable(cache cache.cpp ${root}/cache/disk_store.cpp)
foreach(target IN ITEMS config database cache)
  target_link_libraries(${target} PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
endforeach()

# A program is checked by the ops themselves, and then it runs, so this one has the whole library.
block()
  set(CMAKE_CXX_FLAGS "-w -g1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize=function -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS")
  set(KFUSE_BUILD_COMMAND OFF)
  add_subdirectory(${root} kfuse EXCLUDE_FROM_ALL)
endblock()
add_executable(program program.cpp)
target_link_libraries(program PRIVATE kfuse_objects fmt::fmt)

find_package(PkgConfig REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
set(readers chat/checkpoint chat/gguf chat/llama chat/tokenizer common/files common/vocabulary common/weights)
list(TRANSFORM readers REPLACE ".+" "${root}/examples/\\0.cpp")
add_executable(gguf gguf.cpp ${readers})
target_link_libraries(gguf PRIVATE kfuse_objects fmt::fmt nlohmann_json::nlohmann_json PkgConfig::pcre2)

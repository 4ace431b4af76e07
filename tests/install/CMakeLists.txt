# A project of its own, built against the installed package.
cmake_minimum_required(VERSION 3.25)
project(uses_kfuse LANGUAGES CXX)

find_package(kfuse REQUIRED)
foreach(source ${SOURCES})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE kfuse::kfuse)
endforeach()

find_package(CLI11 2.1 REQUIRED)

add_executable(kfuse_command actions.cpp arguments.cpp main.cpp npy.cpp progress.cpp)
add_executable(kfuse::command ALIAS kfuse_command)
kfuse_unite(kfuse_command)
target_include_directories(kfuse_command PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kfuse_command PRIVATE kfuse::kfuse CLI11::CLI11 fmt::fmt-header-only)
# All the work is the library's, and CLI11 takes long to optimise.
target_compile_options(kfuse_command PRIVATE -O0)

# It finds the rest of an installation from where it lies. The build folder is laid out alike.
file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
target_compile_definitions(kfuse_command PRIVATE
  KFUSE_TO_LIBRARIES="${to_libraries}" KFUSE_TO_HEADERS="${to_headers}")
set_target_properties(kfuse_command PROPERTIES
  OUTPUT_NAME kfuse EXPORT_NAME command INSTALL_RPATH $ORIGIN/${to_libraries}
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})
if(NOT PROJECT_BINARY_DIR STREQUAL PROJECT_SOURCE_DIR)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/include SYMBOLIC)
endif()

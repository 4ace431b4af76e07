find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy
  ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# nanobind's own sources are compiled in this folder, and are not held to the project's warnings.
get_directory_property(warnings COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
# A wheel that is built on Python 3.12 or later keeps to the stable ABI, and serves all of those.
nanobind_add_module(_core STABLE_ABI NB_DOMAIN kfuse NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
kfuse_unite(_core)
# It alone defines the tables of NumPy's C API.
set_source_files_properties(src/arrays/numpy.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(_core SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
target_compile_options(_core PRIVATE ${warnings})
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR})
# Without NDEBUG, nanobind checks for the GIL at every change of a reference count.
target_compile_definitions(_core PRIVATE NDEBUG KFUSE_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE kfuse::kfuse kfuse_xxhash)

set(package ${CMAKE_CURRENT_BINARY_DIR}/kfuse)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN)
nanobind_add_stub(kfuse_python MODULE _core OUTPUT ${package}/_core.pyi PYTHON_PATH ${package}
  PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stub_patterns.txt INCLUDE_PRIVATE DEPENDS _core)

if(SKBUILD)
  # A wheel cannot hold links, so the library goes in under its soname alone.
  install(TARGETS _core kfuse LIBRARY DESTINATION kfuse COMPONENT python NAMELINK_SKIP)
  install(FILES ${package}/_core.pyi DESTINATION kfuse COMPONENT python)
  # The command finds what a built program is linked with as it does in any other installation.
  set_property(TARGET kfuse_command PROPERTY INSTALL_RPATH $ORIGIN/..)
  install(TARGETS kfuse_command DESTINATION kfuse/${CMAKE_INSTALL_BINDIR} COMPONENT python)
  install(TARGETS kfuse_runtime DESTINATION kfuse/${CMAKE_INSTALL_LIBDIR} COMPONENT python)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/kfuse DESTINATION kfuse/${CMAKE_INSTALL_INCLUDEDIR}
    COMPONENT python FILES_MATCHING PATTERN *.h)
  include(${PROJECT_SOURCE_DIR}/cmake/licenses.cmake)
  set(licenses ${SKBUILD_METADATA_DIR}/licenses)
  kfuse_install_licenses(${licenses} COMPONENT python)
  file(GLOB text ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${text} DESTINATION ${licenses} RENAME nanobind COMPONENT python)
  file(GLOB text ${nanobind_ROOT}/../../numpy-*.dist-info/licenses/LICENSE.txt)
  install(FILES ${text} DESTINATION ${licenses} RENAME numpy COMPONENT python)
  return()
endif()

# With this folder in PYTHONPATH, the package can be used straight from the build.
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/kfuse kfuse/*)
file(MAKE_DIRECTORY ${package})
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/kfuse/${module} ${package}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR} ${package}/bin SYMBOLIC)
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/kfuse-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: kfuse\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\nkfuse = kfuse.torch:backend\n")

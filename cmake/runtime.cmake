# libkfuse_runtime.a, for built programs: the library's own objects, without the compilers.

# An object file of `kfuse build` serves only a runtime that plans and schedules just as it did.
file(GLOB_RECURSE planned CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  fusion/*.?pp ir/*.?pp jit/*.?pp passes/*.?pp runtime/*.?pp include/*.?pp)
set(source_id ${PROJECT_BINARY_DIR}/generated/source_id.cpp)
add_custom_command(OUTPUT ${source_id} DEPENDS ${planned} cmake/source_id.cmake
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${source_id} "-DSOURCES=${planned}" -P cmake/source_id.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} VERBATIM)
target_sources(kfuse_objects PRIVATE ${source_id})

add_library(kfuse_standalone OBJECT standalone/open.cpp standalone/substitutes.cpp)
add_library(kfuse_runtime STATIC)
add_library(kfuse::runtime ALIAS kfuse_runtime)
foreach(target IN ITEMS kfuse_standalone kfuse_runtime)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endforeach()
target_link_libraries(kfuse_standalone PRIVATE fmt::fmt-header-only)

# They are linked into one object, with only what the functions in built.h reach, and with no other
# symbol that a host could clash with.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/kfuse/built.h)
file(STRINGS include/kfuse/built.h lines REGEX "^ \\*   kfuse_|^KFUSE_RUNTIME_API")
string(REGEX MATCHALL "kfuse_[a-z_]+" functions "${lines}")
list(FILTER functions EXCLUDE REGEX "^kfuse_(status|built)$")
list(TRANSFORM functions PREPEND --require-defined= OUTPUT_VARIABLE roots)
list(TRANSFORM functions PREPEND --keep-global-symbol= OUTPUT_VARIABLE kept)
set(objects "$<FILTER:$<TARGET_OBJECTS:kfuse_objects>,EXCLUDE,${compilers}>" $<TARGET_OBJECTS:kfuse_standalone>)
set(linked ${PROJECT_BINARY_DIR}/generated/kfuse_runtime.o)
add_custom_command(OUTPUT ${linked} DEPENDS ${objects} kfuse_objects kfuse_standalone
  COMMAND ${CMAKE_LINKER} -r --gc-sections --force-group-allocation ${roots} ${objects} -o ${linked}
  COMMAND ${CMAKE_OBJCOPY} ${kept} ${linked}
  COMMAND ${CMAKE_OBJCOPY} --strip-unneeded ${linked}
  COMMAND_EXPAND_LISTS VERBATIM)
target_sources(kfuse_runtime PRIVATE ${linked})
# objcopy could not hide those.
target_compile_options(kfuse_objects PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
target_compile_options(kfuse_standalone PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)

# A member of its own, so that only a program that sorts needs Highway.
if(highway_FOUND)
  target_sources(kfuse_runtime PRIVATE jit/cpu/compile/sort_row.cpp)
  target_include_directories(kfuse_runtime SYSTEM PRIVATE ${highway_INCLUDE_DIRS})
  target_compile_options(kfuse_runtime PRIVATE ${highway_CFLAGS_OTHER})
endif()
target_include_directories(kfuse_runtime INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(kfuse_runtime INTERFACE stdc++ gomp m)
set_target_properties(kfuse_runtime PROPERTIES
  EXPORT_NAME runtime LINKER_LANGUAGE CXX ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
include(cmake/kfuseAddModel.cmake)

# kfuse_add_model(<name> <file> [TARGETS <target>...] [SIZES <name=values>...]
#                 [SHAPES <input=axes>...] [EMBED])
#
# Runs `kfuse build` on a saved program, and makes the library <name> of it. What links that gets
# <name>.h and the runtime. KFUSE_COMMAND can name the command, as a cross build has to.
function(kfuse_add_model name file)
  cmake_parse_arguments(PARSE_ARGV 2 given "EMBED" "" "TARGETS;SIZES;SHAPES")
  if(given_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "kfuse_add_model does not take ${given_UNPARSED_ARGUMENTS}")
  endif()
  if(TARGET kfuse::command AND NOT KFUSE_COMMAND AND NOT CMAKE_CROSSCOMPILING)
    set(KFUSE_COMMAND $<TARGET_FILE:kfuse::command>)
  else()
    find_program(KFUSE_COMMAND kfuse REQUIRED NO_CMAKE_FIND_ROOT_PATH)
  endif()
  if(NOT given_TARGETS AND CMAKE_CROSSCOMPILING)
    set(given_TARGETS x86-64 x86-64-v3 x86-64-v4)
    if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
      set(given_TARGETS aarch64)
    endif()
  endif()
  list(TRANSFORM given_TARGETS PREPEND --target=)
  list(TRANSFORM given_SIZES PREPEND --size=)
  list(TRANSFORM given_SHAPES PREPEND --shape=)
  cmake_path(ABSOLUTE_PATH file NORMALIZE)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}.kfuse-build)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(OUTPUT ${folder}/${name}.o ${folder}/${name}.h DEPENDS ${file} ${KFUSE_COMMAND}
    COMMAND ${KFUSE_COMMAND} build ${file} --output ${folder}/${name}.o ${given_TARGETS} ${given_SIZES}
            ${given_SHAPES} $<$<BOOL:${given_EMBED}>:--embed>
    COMMENT "Building ${name} from ${file}" COMMAND_EXPAND_LISTS VERBATIM USES_TERMINAL)

  add_library(${name} STATIC ${folder}/${name}.o ${folder}/${name}.h)
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(${name} INTERFACE ${folder})
  target_link_libraries(${name} INTERFACE kfuse::runtime)
  # Few programs call these, and the binary needs one only if it does.
  foreach(library IN ITEMS sleef hwy_contrib)
    find_library(KFUSE_${library}_LIBRARY NAMES ${library} lib${library}.so.3 lib${library}.so.1
      HINTS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../kfuse)
    if(KFUSE_${library}_LIBRARY)
      target_link_libraries(${name} INTERFACE ${KFUSE_${library}_LIBRARY})
    endif()
  endforeach()
  target_link_options(${name} INTERFACE LINKER:--as-needed)
endfunction()

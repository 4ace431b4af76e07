find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
find_package(PkgConfig REQUIRED)

find_path(KFUSE_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
add_library(kfuse_xxhash INTERFACE)
target_include_directories(kfuse_xxhash SYSTEM INTERFACE ${KFUSE_XXHASH_INCLUDE_DIR})

if(KFUSE_RUNTIME_ONLY)
  # Without it, a built program that sorts does not link.
  pkg_check_modules(highway IMPORTED_TARGET libhwy-contrib libhwy)
  return()
endif()
find_package(TBB 2021 REQUIRED)
pkg_check_modules(sleef REQUIRED IMPORTED_TARGET sleef)
pkg_check_modules(highway REQUIRED IMPORTED_TARGET libhwy-contrib libhwy)

# LLVM is linked statically and hidden, so that it cannot clash with a host's own.
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19 /usr/lib64/llvm19 /usr/lib/llvm19)
add_library(kfuse_llvm INTERFACE)
set(components orcjit)
foreach(architecture IN ITEMS X86 AArch64)
  if(architecture STREQUAL LLVM_NATIVE_ARCH OR (KFUSE_CROSS_TARGETS AND architecture IN_LIST LLVM_TARGETS_TO_BUILD))
    list(APPEND components ${architecture}CodeGen)
    target_compile_definitions(kfuse_llvm INTERFACE KFUSE_HAS_${architecture})
  endif()
endforeach()
llvm_map_components_to_libnames(llvm_libraries ${components})
target_include_directories(kfuse_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(kfuse_llvm INTERFACE ${llvm_libraries})
# Debian's LLVM names libraries, such as Z3, that none of the parts used here call.
target_link_options(kfuse_llvm INTERFACE LINKER:--as-needed)

# A project of its own, against an installed kfuse. MODEL is the file that export.py has saved.
cmake_minimum_required(VERSION 3.25)
project(embed LANGUAGES C)

find_package(kfuse REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

kfuse_add_model(encoder ${MODEL} SIZES length=2..512)
add_executable(embed_built embed.c wordpiece.c)
target_compile_definitions(embed_built PRIVATE EMBED_BUILT)
target_link_libraries(embed_built PRIVATE encoder PkgConfig::utf8proc)

# An installation of the runtime alone has no library to load with.
if(TARGET kfuse::kfuse)
  add_executable(embed_loaded embed.c wordpiece.c)
  target_link_libraries(embed_loaded PRIVATE kfuse::kfuse PkgConfig::utf8proc)
endif()

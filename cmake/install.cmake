include(CMakePackageConfigHelpers)

# The library's dependencies are all private, so the exported targets need no other package.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kfuse)
install(TARGETS kfuse_runtime EXPORT kfuse INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/kfuse TYPE INCLUDE)
install(EXPORT kfuse NAMESPACE kfuse:: FILE kfuseTargets.cmake DESTINATION ${package_dir})
# The version that a project asks for is that of its source. The soname guards binaries.
write_basic_package_version_file(kfuseConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/kfuseConfig.cmake cmake/kfuseAddModel.cmake
  ${PROJECT_BINARY_DIR}/kfuseConfigVersion.cmake DESTINATION ${package_dir})
if(KFUSE_RUNTIME_ONLY)
  return()
endif()

if(KFUSE_BUNDLE_LIBRARIES)
  # They go in a folder of their own, where nothing else finds them.
  set_target_properties(kfuse PROPERTIES INSTALL_RPATH $ORIGIN/kfuse)
  # Unlike the newer kind of search path, this one also serves what those need in their turn.
  target_link_options(kfuse PRIVATE LINKER:--disable-new-dtags)
  install(TARGETS kfuse EXPORT kfuse RUNTIME_DEPENDENCY_SET bundled INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(RUNTIME_DEPENDENCY_SET bundled
    PRE_EXCLUDE_REGEXES "^(ld-|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so)"
    LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/kfuse)
  include(cmake/licenses.cmake)
  kfuse_install_licenses(${CMAKE_INSTALL_DOCDIR}/licenses)
  install(FILES README.md CHANGELOG.md TYPE DOC)
  install(DIRECTORY docs TYPE DOC)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME kfuse-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  include(CPack)
else()
  install(TARGETS kfuse EXPORT kfuse INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endif()
if(KFUSE_BUILD_COMMAND)
  install(TARGETS kfuse_command EXPORT kfuse)
endif()

# Its paths are relative to itself, so that the prefix can be chosen later, or moved.
file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/kfuse.pc.in kfuse.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/kfuse.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The library's dependencies are all private, so the exported targets are the whole package.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kfuse)
install(TARGETS kfuse EXPORT kfuse INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/kfuse TYPE INCLUDE)
install(EXPORT kfuse NAMESPACE kfuse:: FILE kfuseConfig.cmake DESTINATION ${package_dir})
# The version that a project asks for is that of its source. The soname guards binaries.
write_basic_package_version_file(kfuseConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/kfuseConfigVersion.cmake DESTINATION ${package_dir})

# Its paths are relative to itself, so that the prefix can be chosen later, or moved.
file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/kfuse.pc.in kfuse.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/kfuse.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

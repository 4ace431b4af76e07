set(KFUSE_LICENSE_FILES "" CACHE STRING "Licence texts for a wheel or an archive, where Debian's are not at hand")

# Installs the licences of what a wheel or an archive bundles, from the packages that it was built
# with. Any further arguments go to install().
function(kfuse_install_licenses destination)
  if(KFUSE_LICENSE_FILES)
    install(FILES ${KFUSE_LICENSE_FILES} DESTINATION ${destination} ${ARGN})
  elseif(EXISTS /usr/share/common-licenses)
    # Debian's texts refer to this one.
    install(FILES /usr/share/common-licenses/Apache-2.0 DESTINATION ${destination} ${ARGN})
    foreach(package IN ITEMS llvm-19-dev libtbb-dev libsleef-dev libfmt-dev libxxhash-dev libzstd-dev
                             zlib1g-dev libhwy-dev nlohmann-json3-dev libdlpack-dev libcli11-dev)
      file(REAL_PATH /usr/share/doc/${package}/copyright text)
      if(NOT EXISTS ${text})
        message(WARNING "${text} is missing. Set KFUSE_LICENSE_FILES before you pass this build on.")
      endif()
      install(FILES ${text} DESTINATION ${destination} RENAME ${package} ${ARGN} OPTIONAL)
    endforeach()
  else()
    message(WARNING "Set KFUSE_LICENSE_FILES before you pass this build on.")
  endif()
endfunction()

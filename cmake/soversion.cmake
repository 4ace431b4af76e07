# The soname ends in a hash of the public headers, since they hold every layout that a binary shares
# with the library. So a binary that was built against other ones fails to load, and cannot misread.
# version.h is left out: a release that changes no other header can take the last one's place.
function(kfuse_soversion include_dir result)
  file(GLOB_RECURSE headers RELATIVE ${include_dir} ${include_dir}/kfuse/*.h ${include_dir}/kfuse/*.hpp)
  list(REMOVE_ITEM headers kfuse/version.h)
  set(hashes "")
  foreach(header IN LISTS headers)
    file(SHA256 ${include_dir}/${header} hash)
    string(APPEND hashes ${hash})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${include_dir}/${header})
  endforeach()
  string(SHA256 hash "${hashes}")
  string(SUBSTRING ${hash} 0 12 hash)
  set(${result} ${hash} PARENT_SCOPE)
endfunction()

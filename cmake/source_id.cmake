# Run as a script. Writes OUTPUT, with a hash of the SOURCES, if that has changed.
set(hashes "")
foreach(source IN LISTS SOURCES)
  file(SHA256 ${source} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 hash "${hashes}")
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT
  "namespace kfuse::jit::cpu {\nextern const char* const source_id = \"${hash}\";\n}\n")

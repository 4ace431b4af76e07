#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace kfuse::test {

/// Each target defines it. It may throw nothing.
void fuzz(std::string_view input);

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "it is not so that %s\n", what);
  std::abort();
}

}  // namespace kfuse::test

// NOLINTNEXTLINE(readability-identifier-naming, misc-definitions-in-headers)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  kfuse::test::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}

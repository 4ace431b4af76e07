#include "tests/support/system_faults.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <new>

using kfuse::test::allocations_that_succeed;
using kfuse::test::may_execute;

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
void* __real__Znwm(std::size_t bytes);
int __real_mprotect(void* address, std::size_t bytes, int protection);

void* __wrap__Znwm(std::size_t bytes) {
  const std::int64_t left = allocations_that_succeed;
  if (left >= 0) --allocations_that_succeed;
  if (left == 0) throw std::bad_alloc();
  return __real__Znwm(bytes);
}

int __wrap_mprotect(void* address, std::size_t bytes, int protection) {
  if (may_execute || (protection & PROT_EXEC) == 0)
    return __real_mprotect(address, bytes, protection);
  errno = EACCES;
  return -1;
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

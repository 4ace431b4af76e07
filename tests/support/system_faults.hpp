#pragma once

// Makes operator new and mprotect fail for this thread. The linker sends their calls through here.

#include <cstdint>

namespace kfuse::test {

/// The one after these fails, and no other. Negative for none.
inline thread_local std::int64_t allocations_that_succeed = -1;
inline thread_local bool may_execute = true;

}  // namespace kfuse::test

#pragma once

#include "python/src/arrays/numpy.hpp"

namespace kfuse::python::arrays {

/// While it lives, what NumPy allocates for this task starts on a cache line, unless the user has
/// given it an allocator. Otherwise every wide load of a kernel would cross one.
class AllocatingAligned {
 public:
  AllocatingAligned();
  AllocatingAligned(const AllocatingAligned&) = delete;
  AllocatingAligned& operator=(const AllocatingAligned&) = delete;
  ~AllocatingAligned();

 private:
  bool is_set_ = false;
};

}  // namespace kfuse::python::arrays

#pragma once

#include "tests/stand_in/compiler.hpp"
#include "tests/stand_in/memory.hpp"

#include <vector>

namespace kfuse::stand_in {

struct Grid {
  const LoadedKernel* kernel = nullptr;
  unsigned blocks = 0;
  unsigned threads = 0;
  std::vector<std::byte> parameters;
  int device = 0;
  // The clock pretends that blocks are dealt out to the SMs in turn, and that each takes as long.
  unsigned sm_count = 1;
  unsigned blocks_per_sm = 1;
};

/// Throws a Fault for the first bug that it finds. One grid runs at a time.
void run(const Grid& grid, Memory& memory);

}  // namespace kfuse::stand_in

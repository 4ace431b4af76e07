#pragma once

#include "jit/cpu/memory.hpp"
#include "jit/cpu/target.hpp"
#include "jit/cpu/threads.hpp"

namespace kfuse::jit::cpu {

/// What all the threads reach together: the best of a few runs of a copy, and of multiply-adds.
DevicePeak measure_peak(Isa isa, Memory& memory, Threads& threads);

}  // namespace kfuse::jit::cpu

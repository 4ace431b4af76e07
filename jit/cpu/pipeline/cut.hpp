#pragma once

#include "jit/cpu/launch.hpp"
#include "jit/cut.hpp"

namespace kfuse::jit::cpu {

using Stages = std::span<const CpuLaunch* const>;

/// Into blocks that a core's cache holds, and enough of them to share out.
Cut choose_cut(Stages stages, std::span<const Link> links, const Target& target, int workers);

}  // namespace kfuse::jit::cpu

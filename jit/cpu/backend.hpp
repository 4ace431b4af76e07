#pragma once

#include "jit/backend.hpp"
#include "jit/cpu/target.hpp"

#include <kfuse/host.hpp>

#include <memory>

namespace kfuse::jit::cpu {

std::unique_ptr<Backend> make_backend(const EngineOptions& options, Target target = host_target());

}  // namespace kfuse::jit::cpu

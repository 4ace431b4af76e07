#pragma once

#include <atomic>
#include <functional>

namespace kfuse::detail {

/// GOMP_parallel, which every OpenMP runtime has. Given its address, nothing need link one.
using OpenMpParallel = void(void (*function)(void*), void* data, unsigned team, unsigned flags);

/// Calls `body` for each number below `count`. A `team` of 0 is the host's usual one. Keep to one
/// size: for any other the runtime ends and starts threads.
inline void run_on_openmp(OpenMpParallel* parallel, int team, int count,
                          const std::function<void(int)>& body) {
  struct Work {
    int count;
    const std::function<void(int)>& body;
    std::atomic<int> next = 0;
  } work{count, body};
  const auto drain = [](void* shared) {
    auto& [total, call, next] = *static_cast<Work*>(shared);
    for (int i = next++; i < total; i = next++) call(i);
  };
  parallel(drain, &work, static_cast<unsigned>(team), 0);
}

}  // namespace kfuse::detail

#pragma once

#include <kfuse/host.hpp>

#include <cstdint>
#include <functional>
#include <memory>

namespace kfuse::jit::cpu {

/// The host's parallel-for if it has lent one, else a TBB arena that is started on first use. Where
/// an OpenMP runtime has bound the process's threads, only its own can reach the other cores.
class Threads {
 public:
  /// A `count` of 0 means every core.
  Threads(int count, ParallelFor host);
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads();

  /// 1 in a forked child, where the threads are gone and entering TBB or OpenMP can hang.
  [[nodiscard]] int count() const;
  /// How many to use, up to `most`, for so many shares of work that are each worth waking a thread.
  [[nodiscard]] int count_for(std::int64_t shares, std::int64_t most) const;
  void run(int workers, const std::function<void(int)>& body);

 private:
  struct Arena;

  int count_;
  ParallelFor host_;
  std::unique_ptr<Arena> arena_;
};

}  // namespace kfuse::jit::cpu

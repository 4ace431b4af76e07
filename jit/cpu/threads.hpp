#pragma once

#include <kfuse/host.hpp>

#include <cstdint>
#include <functional>
#include <memory>

namespace kfuse::jit::cpu {

/// Threads of kfuse's own, which start when they are first used.
class Team {
 public:
  virtual ~Team() = default;
  virtual void run(int workers, const std::function<void(int)>& body) = 0;
};
std::unique_ptr<Team> make_team(int count);

/// The host's parallel-for if it has lent one, else a Team.
class Threads {
 public:
  /// A `count` of 0 means every core.
  Threads(int count, ParallelFor host);
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads() = default;

  /// 1 in a forked child, where the threads are gone and entering TBB or OpenMP can hang.
  [[nodiscard]] int count() const;
  /// How many to use, up to `most`, for so many shares of work that are each worth waking a thread.
  [[nodiscard]] int count_for(std::int64_t shares, std::int64_t most) const;
  void run(int workers, const std::function<void(int)>& body);

 private:
  int count_;
  ParallelFor host_;
  std::unique_ptr<Team> team_;
};

}  // namespace kfuse::jit::cpu

#pragma once

#include "jit/cpu/loader.hpp"
#include "jit/cpu/memory.hpp"
#include "jit/cpu/threads.hpp"

namespace kfuse::jit::cpu {

/// One way of running kernels on the CPU. Its functions are those of a Launch, for the kernel that
/// it last scheduled.
class Runner {
 public:
  Runner(const Target& target, Memory& memory, Threads& threads)
      : target_(target), memory_(memory), threads_(threads) {}
  virtual ~Runner() = default;

  virtual void append_key(std::string& key) const = 0;
  virtual ScratchNeeds emit(Builder& builder) const = 0;
  /// Returns how many threads it will use.
  virtual int load(const LoadedCode& code) = 0;
  virtual void run(ir::IndexFault& fault, bool (*is_interrupted)()) = 0;
  virtual void clear() noexcept = 0;
  /// In vector instructions times their lanes, roughly.
  [[nodiscard]] virtual std::int64_t work() const = 0;

 protected:
  const Target& target_;
  Memory& memory_;
  Threads& threads_;
};

}  // namespace kfuse::jit::cpu

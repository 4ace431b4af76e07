#pragma once

#include "jit/cpu/code.hpp"
#include "jit/cpu/threads.hpp"

namespace kfuse::jit::cpu {

class Builder;

/// One way of running kernels on the CPU. Its functions are those of a Launch, for the kernel that
/// it last scheduled. Each also has an `emit`, which is not virtual so that a binary that makes no
/// code links no code generator.
class Runner {
 public:
  struct Needs {
    int threads = 1;
    std::int64_t scratch_bytes = 0;  ///< In whole cache lines.
    bool keeps_scratch = false;      ///< Its next part wants what this one has left there.
  };

  Runner(const Target& target, Threads& threads) : target_(target), threads_(threads) {}
  virtual ~Runner() = default;

  virtual void append_key(std::string& key) const = 0;
  virtual Needs load(const LoadedCode& code) = 0;
  virtual void run(std::byte* scratch, ir::IndexFault& fault, bool (*is_interrupted)()) = 0;
  /// In vector instructions times their lanes, roughly.
  [[nodiscard]] virtual std::int64_t work() const = 0;

  /// Whether the domain can be taken in parts, which are cut along its parallel dimensions.
  [[nodiscard]] virtual bool can_take_parts() const = 0;
  [[nodiscard]] virtual bool can_be_cut_along(std::size_t /*dimension*/) const { return true; }
  /// One with this schedule, yet to be loaded, for a part that is no smaller than any to come.
  [[nodiscard]] virtual std::unique_ptr<Runner> for_parts(const ir::Arguments& part,
                                                          Threads& threads) const = 0;
  /// The part has other extents, and the accesses that are marked have other elements.
  virtual void next_part(const std::vector<bool>& has_moved) = 0;

 protected:
  const Target& target_;
  Threads& threads_;
};

}  // namespace kfuse::jit::cpu

#pragma once

#include "jit/backend.hpp"
#include "jit/cpu/frame.hpp"
#include "jit/cpu/target.hpp"

#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace llvm {
class Module;
class TargetMachine;
}  // namespace llvm

namespace kfuse::jit::cpu {

class Builder;

struct Object {
  std::string bytes;  ///< A relocatable object file.
  ScratchNeeds scratch;
};

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target);
/// An object file, or else its assembly. That rewrites the module.
std::string generate(llvm::TargetMachine& machine, llvm::Module& module, bool as_assembly = false);

/// Turns kernels into object files. Any number of threads may compile at once.
class Compiler {
 public:
  explicit Compiler(Target target);
  ~Compiler();

  using Emit = std::function<ScratchNeeds(Builder&)>;
  /// `emit` writes the whole of the one function.
  Object compile(const std::string& symbol, const Emit& emit, Listings* listings);

 private:
  std::unique_ptr<llvm::TargetMachine> take_machine();

  Target target_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<llvm::TargetMachine>>
      idle_machines_;  // Making one takes a millisecond.
};

}  // namespace kfuse::jit::cpu

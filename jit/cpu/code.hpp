#pragma once

#include "jit/backend.hpp"
#include "jit/cpu/frame.hpp"
#include "jit/cpu/target.hpp"

namespace kfuse::jit::cpu {

class CpuLaunch;

/// A kernel in this process.
struct LoadedCode : Code {
  [[nodiscard]] std::size_t bytes() const override { return sizeof(LoadedCode); }

  KernelFunction function = nullptr;
  ScratchNeeds scratch;
};

/// Where a back end's code comes from: LLVM, or an object file that was built ahead. Only what is
/// in compile/ and codegen/ needs LLVM. The functions are a Launch's, and are thread-safe.
class CodeSource {
 public:
  explicit CodeSource(Target of) : target(std::move(of)) {}
  virtual ~CodeSource() = default;

  [[nodiscard]] virtual std::string compile(const CpuLaunch& launch, Listings* listings) = 0;
  [[nodiscard]] virtual std::shared_ptr<const Code> link(const CpuLaunch& launch,
                                                         std::string_view binary) = 0;

  const Target target;
};

}  // namespace kfuse::jit::cpu

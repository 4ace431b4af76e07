#pragma once

#include "jit/cpu/convolution/convolver.hpp"
#include "jit/cpu/loops.hpp"
#include "jit/cpu/memory.hpp"
#include "jit/cpu/product/multiplier.hpp"

namespace kfuse::jit::cpu {

/// Gives a kernel to the Runner that suits it, and gets its code.
class CpuLaunch final : public Launch {
 public:
  CpuLaunch(CodeSource& source, Memory& memory, Threads& threads)
      : source_(source),
        memory_(memory),
        loops_(source.target, threads),
        multiplier_(source.target, threads),
        convolver_(source.target, threads) {}

  void schedule(const ir::Kernel& kernel, const ir::Arguments& arguments) override;
  void append_key(std::string& key) const override { runner_->append_key(key); }
  [[nodiscard]] std::string compile(Listings* listings) const override {
    return source_.compile(*this, listings);
  }
  [[nodiscard]] std::shared_ptr<const Code> link(std::string_view binary) const override {
    return source_.link(*this, binary);
  }
  void load(std::shared_ptr<const Code> code) override;
  void reserve() override;
  void report_shape(LaunchRecord& record) const override;
  void run(ir::IndexFault& fault) override;
  void clear() noexcept override;

  /// Those that are too small to share out are each taken whole by one of the threads.
  static void run_in_any_order(Threads& threads, std::span<Launch* const> loaded,
                               ir::IndexFault& fault);
  /// Writes the whole of its one function.
  ScratchNeeds emit(Builder& builder) const;
  /// These are for a pipeline, once it is loaded.
  [[nodiscard]] const ir::Kernel& kernel() const { return *kernel_; }
  [[nodiscard]] const ir::Arguments& arguments() const { return *arguments_; }
  [[nodiscard]] const Runner& runner() const { return *runner_; }
  [[nodiscard]] const LoadedCode& code() const { return static_cast<const LoadedCode&>(*code_); }

 private:
  CodeSource& source_;
  Memory& memory_;
  Loops loops_;
  Multiplier multiplier_;
  Convolver convolver_;
  Runner* runner_ = &loops_;
  const ir::Kernel* kernel_ = nullptr;
  const ir::Arguments* arguments_ = nullptr;
  std::shared_ptr<const Code> code_;
  Runner::Needs needs_;
  std::shared_ptr<Buffer> scratch_;
};

}  // namespace kfuse::jit::cpu

#pragma once

#include "jit/cpu/convolution/box_worker.hpp"
#include "jit/cpu/runner.hpp"

namespace kfuse::jit::cpu {

/// Runs a convolution in boxes, on a micro-kernel. See form.hpp.
class Convolver final : public Runner {
 public:
  using Runner::Runner;

  /// False if it does not suit the kernel.
  bool schedule(const ir::Kernel& kernel, const ir::Arguments& arguments);
  void append_key(std::string& key) const override;
  ScratchNeeds emit(Builder& builder) const;
  Needs load(const LoadedCode& code) override;
  void run(std::byte* scratch, ir::IndexFault& fault, bool (*is_interrupted)()) override;
  [[nodiscard]] std::int64_t work() const override;
  [[nodiscard]] bool can_take_parts() const override { return true; }
  [[nodiscard]] bool can_be_cut_along(std::size_t dimension) const override;
  [[nodiscard]] std::unique_ptr<Runner> for_parts(const ir::Arguments& part,
                                                  Threads& threads) const override;
  void next_part(const std::vector<bool>& has_moved) override;

 private:
  const ir::Kernel* kernel_ = nullptr;
  const ir::Arguments* arguments_ = nullptr;
  Form form_;
  PerDimension uncut_sizes_{};
  BoxSpace space_;
  PieceMaps maps_;
  KernelFunction function_ = nullptr;
  int cut_for_ = 0;  // So many threads.
  int workers_ = 1;
};

}  // namespace kfuse::jit::cpu

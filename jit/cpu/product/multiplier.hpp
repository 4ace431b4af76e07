#pragma once

#include "jit/cpu/product/worker.hpp"
#include "jit/cpu/runner.hpp"

namespace kfuse::jit::cpu {

/// Runs a sum of products in blocks, on a micro-kernel. See tiling.hpp.
class Multiplier final : public Runner {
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
  void aim(const ir::Kernel& kernel, const ir::Arguments& arguments);
  void measure_axes();

  const ir::Kernel* kernel_ = nullptr;
  const ir::Arguments* arguments_ = nullptr;
  const ir::Arguments* given_ = nullptr;  // The launch's own. Those above are the words', if any.
  Words words_;
  Tiling tiling_;
  Workspace workspace_;
  KernelFunction function_ = nullptr;
  int workers_ = 1;
  bool keeps_scratch_ = false;
  bool is_packed_ = false;  // All the panels are left from the last part.
};

}  // namespace kfuse::jit::cpu

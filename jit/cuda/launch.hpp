#pragma once

#include "jit/cuda/module.hpp"

namespace kfuse::jit::cuda {

/// Of one generated kernel.
class CudaLaunch final : public Launch {
 public:
  explicit CudaLaunch(CudaQueue& queue) : queue_(queue) {}

  void schedule(const ir::Kernel& kernel, const ir::Arguments& arguments) override;
  void rebase() override;
  void append_key(std::string& key) const override;
  [[nodiscard]] std::string compile(Listings* listings) const override;
  [[nodiscard]] std::shared_ptr<const Code> link(std::string_view binary) const override;
  void load(std::shared_ptr<const Code> code) override;
  void report_shape(LaunchRecord& record) const override;
  void run(ir::IndexFault& fault) override;
  void clear() noexcept override;

  /// See `cuda::measure`.
  [[nodiscard]] kfuse::cuda::CompiledKernel measure(std::int64_t bytes_moved);

  /// After `load`: calls `visit(module, choice, words)` for each launch that `run` would queue.
  void for_each_phase(const auto& visit) {
    for (std::size_t phase = 0; phase < phases_; ++phase) {
      set_phase(phase);
      visit(module_, choice_for(phase), words_);
    }
  }
  [[nodiscard]] bool has_checks() const { return kernel_->has_checks; }

 private:
  void set_phase(std::size_t phase);
  void run_phase(const Module& module, std::size_t phase, BlockSearch::Choice choice);
  [[nodiscard]] BlockSearch::Choice choice_for(std::size_t phase) const {
    return choices_[phase < geometry_.sweeps ? 0 : 1];
  }
  [[nodiscard]] double measure_occupancy();

  CudaQueue& queue_;
  const ir::Kernel* kernel_ = nullptr;
  const ir::Arguments* arguments_ = nullptr;
  Schedule schedule_;
  Geometry geometry_;

  std::shared_ptr<const Module> module_;
  std::shared_ptr<Buffer> partials_;  // Only if there are several phases.
  std::vector<std::int64_t> words_;
  std::size_t phases_ = 1;
  std::array<BlockSearch::Choice, 2> choices_;  // For the sweeps, and for a split's last launch.
};

}  // namespace kfuse::jit::cuda

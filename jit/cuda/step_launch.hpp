#pragma once

#include "jit/cuda/launch.hpp"
#include "jit/cuda/product/recipe.hpp"

#include <deque>

namespace kfuse::jit::cuda {

/// Runs a kernel as itself, or as calls of cuBLASLt with the kernels that its Recipe puts round
/// them.
class StepLaunch final : public Launch {
 public:
  explicit StepLaunch(CudaQueue& queue) : queue_(queue) { launches_.emplace_back(queue); }

  void schedule(const ir::Kernel& kernel, const ir::Arguments& arguments) override;
  void rebase() override;
  void append_key(std::string& key) const override;
  [[nodiscard]] std::string compile(Listings* listings) const override;
  [[nodiscard]] std::shared_ptr<const Code> link(std::string_view binary) const override;
  void load(std::shared_ptr<const Code> code) override;
  void report_shape(LaunchRecord& record) const override;
  void run(ir::IndexFault& fault) override;
  void clear() noexcept override;

  /// Of generated code.
  [[nodiscard]] std::size_t count() const { return recipe_ ? recipe_->kernels.size() : 1; }
  [[nodiscard]] CudaLaunch& at(std::size_t i) { return launches_[i]; }
  /// Null unless it calls the library.
  [[nodiscard]] const Recipe* recipe() const { return recipe_.get(); }

 private:
  bool choose_algorithms();

  CudaQueue& queue_;
  const ir::Arguments* arguments_ = nullptr;
  std::deque<CudaLaunch> launches_;
  std::unique_ptr<Recipe> recipe_;
  std::vector<Blas::Choice> choices_;  // By term.
  std::shared_ptr<Buffer> scratch_;
  std::byte* workspace_ = nullptr;
};

}  // namespace kfuse::jit::cuda

#pragma once

#include "jit/cuda/launch.hpp"
#include "jit/cuda/product/recipe.hpp"

#include <deque>

namespace kfuse::jit::cuda {

struct Part;

/// Runs a kernel as itself, or as its Recipe says.
class StepLaunch final : public Launch, public Work {
 public:
  explicit StepLaunch(CudaQueue& queue) : queue_(queue) { launches_.emplace_back(queue); }

  void schedule(const ir::Kernel& kernel, const ir::Arguments& arguments) override;
  void rebase() override;
  void append_key(std::string& key) const override;
  [[nodiscard]] std::string compile(Listings* listings) const override;
  [[nodiscard]] std::shared_ptr<const Code> link(std::string_view binary) const override;
  void load(std::shared_ptr<const Code> code) override;
  void reserve() override;
  void report_shape(LaunchRecord& record) const override;
  void run(ir::IndexFault& fault) override;
  void clear() noexcept override;

  [[nodiscard]] std::size_t scratch_bytes() const override;
  void emit(std::byte* scratch, Sink& sink) override;
  /// Twins share launches. `scratch` is for those that have reserved none.
  static void emit_in_any_order(std::span<Launch* const> loaded, std::byte* scratch, Sink& sink);

  /// See `cuda::measure`.
  [[nodiscard]] std::vector<kfuse::cuda::CompiledKernel> measure(std::int64_t bytes_moved);

  [[nodiscard]] const ir::Kernel& kernel() const { return *kernel_; }
  [[nodiscard]] const ir::Arguments& arguments() const { return *arguments_; }
  [[nodiscard]] const std::shared_ptr<const Code>& code() const { return code_; }

  /// What pipelines have cut it into since it was scheduled.
  std::vector<std::shared_ptr<Part>> parts;

 private:
  /// Of generated code.
  [[nodiscard]] std::size_t count() const { return recipe_ ? recipe_->kernels.size() : 1; }
  bool choose_algorithms();

  CudaQueue& queue_;
  const ir::Kernel* kernel_ = nullptr;
  const ir::Arguments* arguments_ = nullptr;
  std::deque<CudaLaunch> launches_;
  std::unique_ptr<Recipe> recipe_;
  std::vector<Blas::Choice> choices_;  // By term.
  std::shared_ptr<const DnnLibrary::Plan> dnn_plan_;
  std::shared_ptr<const Code> code_;
  std::shared_ptr<Buffer> scratch_;
};

/// A stage of a pipeline, for those blocks that have the same extents and alignments.
struct Part {
  Part(CudaQueue& queue, std::vector<std::int64_t> of_kind, ir::Arguments aimed)
      : kind(std::move(of_kind)), arguments(std::move(aimed)), launch(queue) {}

  std::vector<std::int64_t> kind;
  ir::Arguments arguments;
  StepLaunch launch;
  bool has_code_of_whole = false;
};

}  // namespace kfuse::jit::cuda

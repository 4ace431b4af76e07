#pragma once

#include "jit/cuda/step_launch.hpp"
#include "jit/cut.hpp"

namespace kfuse::jit::cuda {

/// Takes one block after another through all the stages. A block is large enough to fill the
/// device, and its temporaries are meant to stay in the L2 cache.
class CudaPipeline final : public Pipeline, public Work {
 public:
  CudaPipeline(CudaQueue& queue, std::span<Launch* const> loaded, std::vector<Link> links,
               const FindCode& find_code);

  void report_shape(LaunchRecord& record) const override;
  void run(ir::IndexFault& fault, bool (*is_interrupted)()) override;
  [[nodiscard]] std::size_t scratch_bytes() const override {
    return temporary_bytes_ + part_bytes_;
  }
  void emit(std::byte* scratch, Sink& sink) override;

 private:
  void choose_cut();
  void aim(std::size_t stage, std::int64_t block, const std::byte* scratch);
  /// For the block that the stage is aimed at.
  Part& find_part(std::size_t stage);

  CudaQueue& queue_;
  std::vector<StepLaunch*> stages_;
  std::vector<Link> links_;
  Cut cut_;
  std::vector<std::size_t> offsets_;  // Of the temporary links, in the scratch memory.
  std::size_t temporary_bytes_ = 0;
  std::size_t part_bytes_ = 0;
  std::vector<ir::Arguments> aimed_;  // By stage.
  std::vector<Part*> parts_;          // By block, and then by stage.
  std::vector<std::int64_t> kind_;
};

}  // namespace kfuse::jit::cuda

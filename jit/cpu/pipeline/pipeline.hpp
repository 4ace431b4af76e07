#pragma once

#include "jit/cpu/pipeline/cut.hpp"

#include <deque>

namespace kfuse::jit::cpu {

/// Each thread takes a block through all the stages, with the temporaries in memory of its own. If
/// there are too few blocks for that, the threads share each stage of one block that is the whole.
class CpuPipeline final : public Pipeline {
 public:
  CpuPipeline(const Target& target, Memory& memory, Threads& threads,
              std::span<Launch* const> loaded, std::vector<Link> links);

  void report_shape(LaunchRecord& record) const override;
  void run(ir::IndexFault& fault, bool (*is_interrupted)()) override;

 private:
  /// One stage, as one worker has it.
  struct Part {
    ir::Arguments arguments;
    std::vector<bool> has_moved = std::vector<bool>(arguments.maps.size());
    std::vector<std::int64_t> old_bases = {};
    std::unique_ptr<Runner> runner = nullptr;
  };

  [[nodiscard]] bool can_overwrite(const Link& old, const Link& link) const;
  /// Returns its offset in each worker's scratch memory.
  std::int64_t take_room(std::int64_t bytes);
  [[nodiscard]] std::byte* scratch_of(int worker) const {
    return scratch_->data + worker * worker_bytes_;
  }
  void lay_out_temporaries();
  void aim(Part& part, std::size_t stage, int worker, std::int64_t block) const;

  Threads& threads_;
  Threads alone_{1, {}};
  std::vector<const CpuLaunch*> stages_;
  std::vector<Link> links_;
  std::int64_t work_ = 0;
  Cut cut_;
  int workers_ = 1;
  int threads_used_ = 1;
  std::vector<std::int64_t> offsets_;  // Of the temporary links, in a worker's scratch memory.
  std::vector<std::int64_t> stage_offsets_;  // Of the stages' own, there too.
  std::int64_t worker_bytes_ = 0;
  std::shared_ptr<Buffer> scratch_;
  std::deque<Part> parts_;  // By worker, and then by stage.
};

}  // namespace kfuse::jit::cpu

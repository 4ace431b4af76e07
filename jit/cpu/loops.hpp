#pragma once

#include "jit/cpu/runner.hpp"
#include "jit/cpu/stop.hpp"

namespace kfuse::jit::cpu {

/// Cuts any kernel's domain into tiles, and calls its loop nest on each.
class Loops final : public Runner {
 public:
  using Runner::Runner;

  void schedule(const ir::Kernel& kernel, const ir::Arguments& arguments);
  void append_key(std::string& key) const override;
  ScratchNeeds emit(Builder& builder) const;
  Needs load(const LoadedCode& code) override;
  void run(std::byte* scratch, ir::IndexFault& fault, bool (*is_interrupted)()) override;
  [[nodiscard]] std::int64_t work() const override { return geometry_.work; }
  [[nodiscard]] bool can_take_parts() const override {
    const bool unrolls_parallel = schedule_.nest == Nest::unrolled && !kernel_->has_reduction;
    return geometry_.chunks == 1 && !schedule_.transposes() && !unrolls_parallel;
  }
  [[nodiscard]] std::unique_ptr<Runner> for_parts(const ir::Arguments& part,
                                                  Threads& threads) const override;
  void next_part(const std::vector<bool>& has_moved) override;

 private:
  void fill_frame(std::int64_t* frame, ir::IndexFault& fault) const;
  /// Some passes over every `stride`th tile.
  void run_round(std::int64_t phase_begin, std::int64_t phase_end, std::int64_t stride);
  template <class Float>
  void finish_column_sum(std::size_t place) const;
  void run_tile(std::int64_t tile, std::int64_t* frame) const;

  const ir::Kernel* kernel_ = nullptr;
  const ir::Arguments* arguments_ = nullptr;
  Schedule schedule_;
  Geometry geometry_;

  const LoadedCode* code_ = nullptr;
  Stop stop_;
  int workers_ = 1;
  std::int64_t slot_bytes_ = 0;
  std::int64_t total_bytes_ = 0;
  std::int64_t worker_bytes_ = 0;
  std::size_t frame_words_ = 0;
  std::vector<std::int64_t> frames_;  // One per worker.
  std::int64_t partial_bytes_ = 0;
  std::byte* scratch_ = nullptr;   // Only if it is too large for the workers' stacks.
  std::byte* partials_ = nullptr;  // Only for a split, or for column sums.
};

}  // namespace kfuse::jit::cpu

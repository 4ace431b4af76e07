#pragma once

#include "jit/cuda/work.hpp"

namespace kfuse::jit::cuda {

/// Of one generated kernel. The functions that a Launch has too do as they do there.
class CudaLaunch final : public Work {
 public:
  explicit CudaLaunch(CudaQueue& queue) : queue_(queue) {}

  void schedule(const ir::Kernel& kernel, const ir::Arguments& arguments);
  void rebase();
  void append_key(std::string& key) const;
  [[nodiscard]] std::string compile(Listings* listings) const;
  [[nodiscard]] std::shared_ptr<const Code> link(std::string_view binary) const;
  void load(std::shared_ptr<const Code> code);
  void report_shape(LaunchRecord& record) const;
  void clear() noexcept { module_.reset(); }

  [[nodiscard]] std::size_t scratch_bytes() const override;
  void emit(std::byte* scratch, Sink& sink) override;

  /// Null unless it can share a launch. Then it can with any that gives the same.
  [[nodiscard]] const Module* twin_code() const {
    return schedule_.has_twins ? module_.get() : nullptr;
  }
  /// In as few launches as can hold them.
  static void emit_twins(std::span<CudaLaunch* const> twins, Sink& sink);

  /// See `cuda::measure`.
  [[nodiscard]] kfuse::cuda::CompiledKernel measure(std::int64_t bytes_moved);

 private:
  void set_phase(std::size_t phase, std::byte* scratch);
  [[nodiscard]] double measure_occupancy(std::byte* scratch);

  CudaQueue& queue_;
  const ir::Kernel* kernel_ = nullptr;
  const ir::Arguments* arguments_ = nullptr;
  Schedule schedule_;
  Geometry geometry_;

  std::shared_ptr<const Module> module_;
  std::byte* fault_ = nullptr;
  std::vector<std::int64_t> words_;
  std::vector<BlockSearch::Choice> choices_;  // By phase.
  std::vector<std::int64_t> table_;           // Of twins, if it is their first.
};

}  // namespace kfuse::jit::cuda

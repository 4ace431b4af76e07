#pragma once

#include "jit/backend.hpp"
#include "jit/cpu/loader.hpp"
#include "jit/cpu/memory.hpp"
#include "jit/cpu/threads.hpp"

#include <atomic>

namespace kfuse::jit::cpu {

/// Cuts a kernel's domain into tiles, and shares them out among threads.
class CpuLaunch final : public Launch {
 public:
  CpuLaunch(Compiler& compiler, Memory& memory, Threads& threads)
      : compiler_(compiler), memory_(memory), threads_(threads) {}

  void schedule(const ir::Kernel& kernel, const ir::Arguments& arguments) override;
  void append_key(std::string& key) const override;
  [[nodiscard]] std::string compile(Listings* listings) const override;
  [[nodiscard]] std::shared_ptr<const Code> link(std::string_view binary) const override;
  void load(std::shared_ptr<const Code> code) override;
  void report_shape(LaunchRecord& record) const override;
  void run(ir::IndexFault& fault) override;
  void clear() noexcept override;

  /// Those that are too small to share out are each taken whole by one of the threads.
  static void run_in_any_order(Threads& threads, std::span<Launch* const> loaded,
                               ir::IndexFault& fault);

 private:
  /// Some passes over every `stride`th tile.
  struct Round {
    std::int64_t phase_begin;
    std::int64_t phase_end;
    std::int64_t stride;
    std::int64_t count;  ///< Where `next` stops.
    std::int64_t parts;  ///< A worker takes one in this many of the tiles that are left.
    std::atomic<std::int64_t> next;
  };

  void fill_frame(std::int64_t* frame, ir::IndexFault& fault) const;
  void run_round(std::int64_t phase_begin, std::int64_t phase_end, std::int64_t stride);
  void work(int worker, Round& round);
  template <class Float>
  void finish_column_sum(std::size_t place) const;
  void run_tile(std::int64_t tile, std::int64_t* frame) const;

  Compiler& compiler_;
  Memory& memory_;
  Threads& threads_;

  const ir::Kernel* kernel_ = nullptr;
  const ir::Arguments* arguments_ = nullptr;
  Schedule schedule_;
  Geometry geometry_;

  std::shared_ptr<const LoadedCode> code_;
  int workers_ = 1;
  std::int64_t slot_bytes_ = 0;
  std::int64_t total_bytes_ = 0;
  std::int64_t worker_bytes_ = 0;
  std::size_t frame_words_ = 0;
  std::vector<std::int64_t> frames_;  // One per worker.
  std::shared_ptr<Buffer> scratch_;   // Only if it is too large for the workers' stacks.
  std::shared_ptr<Buffer> partials_;  // Only for a split, or for column sums.
};

}  // namespace kfuse::jit::cpu

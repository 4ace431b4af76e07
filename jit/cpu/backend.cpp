#include "jit/cpu/backend.hpp"

#include "jit/cpu/peak.hpp"
#include "jit/cpu/pipeline/pipeline.hpp"

#include <fmt/format.h>

#include <cstring>

namespace kfuse::jit::cpu {
namespace {

class Borrowed final : public Buffer {
 public:
  using Buffer::Buffer;
  ~Borrowed() override {
    if (release) release();
  }
};

/// Does everything at once, so it has no state of its own.
class CpuQueue final : public Queue {
 public:
  CpuQueue(CodeSource& source, Memory& memory, Threads& threads)
      : source_(source), memory_(memory), threads_(threads) {}

  std::shared_ptr<Buffer> allocate(std::size_t bytes) override { return memory_.allocate(bytes); }
  std::shared_ptr<Buffer> borrow(std::byte* data, const ir::Region& region) override {
    return std::make_shared<Borrowed>(data, region.end - region.begin);
  }
  void copy_in(std::byte* destination, const void* source, std::size_t bytes) override {
    std::memcpy(destination, source, bytes);
  }
  void copy_out(void* destination, const std::byte* source, std::size_t bytes) override {
    std::memcpy(destination, source, bytes);
  }
  std::unique_ptr<Launch> make_launch() override {
    return std::make_unique<CpuLaunch>(source_, memory_, threads_);
  }
  void run_steps(const std::function<void()>& steps) override {
    const Memory::SharedScratch shared(memory_);
    steps();
  }
  void run_in_any_order(std::span<Launch* const> loaded, ir::IndexFault& fault) override {
    CpuLaunch::run_in_any_order(threads_, loaded, fault);
  }
  std::unique_ptr<Pipeline> make_pipeline(std::span<Launch* const> loaded, std::vector<Link> links,
                                          const FindCode& /*find_code*/) override {
    return std::make_unique<CpuPipeline>(source_.target, memory_, threads_, loaded,
                                         std::move(links));
  }

 private:
  CodeSource& source_;
  Memory& memory_;
  Threads& threads_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(const EngineOptions& options, std::unique_ptr<CodeSource> source)
      : source_(std::move(source)),
        memory_(options.allocator, options.pool_max_bytes),
        threads_(options.threads, options.parallel_for),
        allocator_(options.allocator) {}

  std::unique_ptr<Queue> make_queue() override {
    return std::make_unique<CpuQueue>(*source_, memory_, threads_);
  }
  [[nodiscard]] Describe describer() const override {
    return [target = source_->target](const ir::Kernel& kernel, const ir::Arguments& arguments) {
      if (Form form; kernel.products && choose_form(*kernel.products, arguments, target, form))
        return std::vector{"schedule: " + describe(form)};
      Words words;
      if (Tiling tiling; kernel.products && choose_tiling(kernel, arguments, target, words, tiling))
        return std::vector{"schedule: " + describe(tiling)};
      Schedule schedule;
      Geometry geometry;
      choose_schedule(kernel, arguments, target, schedule, geometry);
      return std::vector{"schedule: " + describe(schedule, geometry)};
    };
  }
  [[nodiscard]] std::string capacity() const override {
    return fmt::format("{} threads", threads_.count());
  }
  [[nodiscard]] std::size_t alignment(bool written) const override {
    return written ? Memory::alignment : 1;
  }
  [[nodiscard]] std::string target_name() const override {
    const Target& target = source_->target;
    return fmt::format("{} {} {} {}", target.cpu, target.features, static_cast<int>(target.isa),
                       target.lanes);
  }
  void run_on_threads(int most, const std::function<void()>& work) override {
    const int count = std::min(most, threads_.count());
    count > 1 ? threads_.run(count, [&](int /*worker*/) { work(); }) : work();
  }
  [[nodiscard]] std::size_t pool_bytes() const override { return memory_.idle_bytes(); }
  void trim() override { memory_.trim(); }
  [[nodiscard]] MemoryFigures memory() const override { return system_memory(); }
  DevicePeak measure_peak() override {
    Memory unpooled(allocator_, 0);
    return cpu::measure_peak(source_->target.isa, unpooled, threads_);
  }

 private:
  std::unique_ptr<CodeSource> source_;
  Memory memory_;
  Threads threads_;
  Allocator allocator_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const EngineOptions& options,
                                      std::unique_ptr<CodeSource> source) {
  return std::make_unique<CpuBackend>(options, std::move(source));
}

}  // namespace kfuse::jit::cpu

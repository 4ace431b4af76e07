#include "jit/cpu/backend.hpp"

#include "jit/cpu/launch.hpp"

#include <cstring>

namespace kfuse::jit::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend(EngineOptions options, Target target)
      : compiler_(std::move(target)),
        memory_(std::move(options.allocator), options.pool_max_bytes),
        threads_(options.threads, std::move(options.parallel_for)) {}

  std::shared_ptr<Buffer> allocate(std::size_t bytes) override { return memory_.allocate(bytes); }
  void copy_from_host(std::byte* destination, const void* source, std::size_t bytes) override {
    std::memcpy(destination, source, bytes);
  }
  void copy_to_host(void* destination, const std::byte* source, std::size_t bytes) override {
    std::memcpy(destination, source, bytes);
  }
  [[nodiscard]] std::size_t pool_bytes() const override { return memory_.idle_bytes(); }
  void trim() override { memory_.trim(); }

  std::unique_ptr<Launch> make_launch() override {
    return std::make_unique<CpuLaunch>(compiler_, memory_, threads_);
  }

 private:
  Compiler compiler_;
  Memory memory_;
  Threads threads_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(EngineOptions options, Target target) {
  return std::make_unique<CpuBackend>(std::move(options), std::move(target));
}

}  // namespace kfuse::jit::cpu

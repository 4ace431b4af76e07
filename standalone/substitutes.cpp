// What the runtime for built programs has in place of the parts that it leaves out: TBB and CUDA.

#include "ir/fail.hpp"
#include "jit/cpu/threads.hpp"
#include "jit/cuda/backend.hpp"

#include <kfuse/detail/openmp.hpp>

// Every OpenMP runtime has it, and one comes with the C compiler.
extern "C" kfuse::detail::OpenMpParallel GOMP_parallel;  // NOLINT(readability-identifier-naming)

namespace kfuse::jit {
namespace {

class OpenMpTeam final : public cpu::Team {
 public:
  explicit OpenMpTeam(int count) : count_(count) {}

  void run(int workers, const std::function<void(int)>& body) override {
    detail::run_on_openmp(GOMP_parallel, count_, workers, body);
  }

 private:
  int count_;
};

}  // namespace

std::unique_ptr<cpu::Team> cpu::make_team(int count) { return std::make_unique<OpenMpTeam>(count); }

std::unique_ptr<Backend> cuda::make_backend(int /*index*/, const EngineOptions& /*options*/,
                                            const Libraries& /*libraries*/) {
  ir::fail(ErrorCode::device_unavailable, "a built program runs only on the CPU");
}

}  // namespace kfuse::jit

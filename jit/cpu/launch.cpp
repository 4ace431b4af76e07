#include "jit/cpu/launch.hpp"

#include "jit/cpu/sharing.hpp"

namespace kfuse::jit::cpu {

void CpuLaunch::schedule(const ir::Kernel& kernel, const ir::Arguments& arguments) {
  kernel_ = &kernel;
  arguments_ = &arguments;
  runner_ = &convolver_;
  if (kernel.products && convolver_.schedule(kernel, arguments)) return;
  runner_ = &multiplier_;
  if (kernel.products && multiplier_.schedule(kernel, arguments)) return;
  runner_ = &loops_;
  loops_.schedule(kernel, arguments);
}

ScratchNeeds CpuLaunch::emit(Builder& builder) const {
  return runner_ == &loops_        ? loops_.emit(builder)
         : runner_ == &multiplier_ ? multiplier_.emit(builder)
                                   : convolver_.emit(builder);
}

void CpuLaunch::load(std::shared_ptr<const Code> code) {
  code_ = std::move(code);
  needs_ = runner_->load(this->code());
  scratch_.reset();
}

void CpuLaunch::reserve() {
  if (!scratch_ && needs_.scratch_bytes > 0)
    scratch_ = memory_.allocate_scratch(static_cast<std::size_t>(needs_.scratch_bytes));
}

void CpuLaunch::run(ir::IndexFault& fault) {
  reserve();
  runner_->run(scratch_ ? scratch_->data : nullptr, fault, is_interrupted);
}

void CpuLaunch::report_shape(LaunchRecord& record) const {
  record.threads = needs_.threads;
  record.vector_width = source_.target.lanes;
}

void CpuLaunch::clear() noexcept {
  code_.reset();
  scratch_.reset();
}

void CpuLaunch::run_in_any_order(Threads& threads, std::span<Launch* const> loaded,
                                 ir::IndexFault& fault) {
  const auto at = [&](std::size_t i) -> CpuLaunch& { return static_cast<CpuLaunch&>(*loaded[i]); };
  for (Launch* launch : loaded) launch->reserve();
  std::int64_t small_work = 0;
  for (std::size_t i = 0; i < loaded.size(); ++i) {
    if (at(i).needs_.threads > 1) {
      at(i).run(fault);
    } else {
      small_work += std::min(at(i).runner_->work(), work_per_thread);
    }
  }
  const int workers = threads.count_for(small_work / work_per_thread, std::ssize(loaded));
  share_out(threads, workers, std::ssize(loaded), 0, nullptr, [&](int, Tiles& launches) {
    launches.take([&](std::int64_t i) {
      CpuLaunch& launch = at(static_cast<std::size_t>(i));
      if (launch.needs_.threads == 1) launch.run(fault);
    });
  });
}

}  // namespace kfuse::jit::cpu

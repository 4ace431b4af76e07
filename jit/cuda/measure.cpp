// Measures a launch on its device: achieved occupancy, time, and share of the bandwidth.

#include "jit/cuda/measure.hpp"

#include "jit/cuda/backend.hpp"
#include "jit/cuda/launch.hpp"
#include "jit/cuda/parameters.hpp"

#include <algorithm>

namespace kfuse::jit::cuda {
namespace {

/// The median of a few runs, after one that warms the device.
double seconds_for(CudaQueue& queue, const std::function<void()>& run) {
  const Event start(queue.device.gpu, Event::Timing::on);
  const Event end(queue.device.gpu, Event::Timing::on);
  std::array<double, 3> times{};
  for (double& time : times) {
    // With work queued ahead of it, the start does not count the host's time to launch.
    run();
    start.record(queue.stream());
    run();
    end.record(queue.stream());
    time = end.seconds_since(start);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// Counting bytes read and written, on far more than the L2 cache holds.
double copy_bytes_per_second(CudaQueue& queue) {
  DeviceState& device = queue.device;
  if (const double known = device.copy_bytes_per_second; known > 0) return known;
  const std::size_t bytes = 4 * static_cast<std::size_t>(std::max(device.gpu.l2_bytes, 1 << 20));
  const std::shared_ptr<Buffer> memory = queue.allocate(2 * bytes);
  const Driver& driver = device.gpu.driver;
  const double seconds = seconds_for(queue, [&] {
    driver.check(driver.copy(memory->data, memory->data + bytes, bytes, queue.stream()), "copying");
  });
  return device.copy_bytes_per_second = static_cast<double>(2 * bytes) / seconds;
}

}  // namespace

void Residence::add_launch(std::vector<WarpSpan> spans) {
  std::ranges::sort(spans, {}, [](const WarpSpan& span) { return std::pair(span.sm, span.start); });
  WarpSpan covered{-1, 0, 0};
  for (const WarpSpan& span : spans) {
    if (span.sm != covered.sm || span.start > covered.end)
      covered = {span.sm, span.start, span.start};
    warp_cycles_ += static_cast<double>(span.end - span.start);
    active_cycles_ += static_cast<double>(std::max<std::int64_t>(span.end - covered.end, 0));
    covered.end = std::max(covered.end, span.end);
  }
}

double CudaLaunch::measure_occupancy() {
  const Target& target = queue_.device.target;
  Schedule instrumented = schedule_;
  instrumented.instrumented = true;
  const kfuse::cuda::CompiledKernel compiled = compile_kernel(*kernel_, instrumented, target);
  const Module module(queue_.device, compiled);
  Residence residence;
  for (std::size_t phase = 0; phase < phases_; ++phase) {
    // The plain build's launch, unless reading the clock took registers, and it no longer fits.
    BlockSearch::Choice choice = choices_[phase % 2];
    if (residency(target.device, compiled.resources, choice.block).blocks <
        ceil_div(choice.grid, target.device.sm_count))
      choice = module.choose(geometry_, phase);
    std::vector<WarpSpan> spans(static_cast<std::size_t>(choice.grid * choice.block / warp_size));
    const std::shared_ptr<Buffer> recorded = queue_.allocate(spans.size() * sizeof(WarpSpan));
    words_[word::spans] = reinterpret_cast<std::intptr_t>(recorded->data);
    run_phase(module, phase, choice);
    queue_.copy_to_host(spans.data(), recorded->data, recorded->bytes);
    residence.add_launch(std::move(spans));
  }
  return residence.mean_warps() * warp_size / target.device.max_threads_per_sm;
}

kfuse::cuda::CompiledKernel CudaLaunch::measure(std::int64_t bytes_moved) {
  const Gpu::Current current(queue_.device.gpu);
  kfuse::cuda::CompiledKernel compiled = inspect(*kernel_, *arguments_, queue_.device.target);
  kfuse::cuda::Measurement& measured = compiled.measured.emplace();
  measured.achieved_occupancy = measure_occupancy();
  ir::IndexFault unused;
  measured.seconds = seconds_for(queue_, [&] { run(unused); });
  measured.bytes_per_second = static_cast<double>(bytes_moved) / measured.seconds;
  measured.bandwidth_share = measured.bytes_per_second / copy_bytes_per_second(queue_);
  return compiled;
}

kfuse::cuda::CompiledKernel measure(Launch& loaded, std::int64_t bytes_moved) {
  return static_cast<CudaLaunch&>(loaded).measure(bytes_moved);
}

}  // namespace kfuse::jit::cuda

// Measures a launch on its device: achieved occupancy, time, and share of the bandwidth. And
// measures the device itself.

#include "jit/cuda/measure.hpp"

#include "jit/cuda/backend.hpp"
#include "jit/cuda/codegen/parameters.hpp"
#include "jit/cuda/step_launch.hpp"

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

std::int64_t bytes_of(const Recipe::Launch& piece) {
  std::int64_t total = 0;
  for (std::size_t i = 0; const ir::Access& access : piece.kernel.accesses) {
    auto bytes = static_cast<std::int64_t>(access.op == ir::Op::index ? 0 : size_of(access.dtype));
    for (std::size_t d = 0; d < piece.arguments.domain.size(); ++d)
      bytes *= piece.arguments.maps[i].strides[d] != 0 ? piece.arguments.domain[d].extent : 1;
    total += bytes;
    ++i;
  }
  return total;
}

// Eight sums that do not wait for each other. They are stored, so that they cannot be left out.
constexpr const char* multiply_add_source = R"(
struct Parameters { float* out; long long rounds; };
extern "C" __global__ void kfuse_multiply_add_peak(const Parameters a) {
  const float x = threadIdx.x * 1e-4f;
  float s0 = x, s1 = x + 1, s2 = x + 2, s3 = x + 3, s4 = x + 4, s5 = x + 5, s6 = x + 6, s7 = x + 7;
#pragma unroll 32
  for (int round = 0; round < int(a.rounds); ++round) {
    s0 = fma(s0, x, 1.0f); s1 = fma(s1, x, 1.0f); s2 = fma(s2, x, 1.0f); s3 = fma(s3, x, 1.0f);
    s4 = fma(s4, x, 1.0f); s5 = fma(s5, x, 1.0f); s6 = fma(s6, x, 1.0f); s7 = fma(s7, x, 1.0f);
  }
  a.out[blockIdx.x * blockDim.x + threadIdx.x] = s0 + s1 + s2 + s3 + s4 + s5 + s6 + s7;
}
)";

double flops_per_second(CudaQueue& queue) {
  constexpr int flops_per_round = 16;
  constexpr double long_enough_seconds = 1e-3;
  const Target& target = queue.device.target;
  const Module module(queue.device,
                      target.nvrtc.compile(multiply_add_source, target.device.architecture),
                      "kfuse_multiply_add_peak");
  const int threads = target.device.sm_count * target.device.max_threads_per_sm;
  const BlockSearch::Choice choice{small_block, threads / small_block};
  const std::shared_ptr<Buffer> out = queue.allocate(sizeof(float) * std::size_t(threads));
  for (std::int64_t rounds = 8;; rounds *= 4) {
    std::vector<std::int64_t> words = {reinterpret_cast<std::intptr_t>(out->data), rounds};
    const double seconds =
        seconds_for(queue, [&] { module.launch(choice, queue.stream(), words); });
    if (seconds >= long_enough_seconds || rounds > (1 << 20))
      return static_cast<double>(choice.grid * choice.block * rounds * flops_per_round) / seconds;
  }
}

}  // namespace

DevicePeak measure_peak(DeviceState& device) {
  const Gpu::Relaxed relaxed(device.gpu);
  CudaQueue queue(device);
  // The arithmetic comes first, since it brings the clocks up.
  const double flops = flops_per_second(queue);
  return {copy_bytes_per_second(queue) / 1e9, flops / 1e9};
}

void CudaLaunch::report_shape(LaunchRecord& record) const {
  const kfuse::cuda::DeviceProperties& device = queue_.device.target.device;
  const auto [block, grid] = choices_[geometry_.largest_phase()];
  const Residency resident = residency(device, module_->resources(), block);
  const double room = static_cast<double>(resident.blocks) * device.sm_count;
  record.grid = grid;
  record.block = block;
  record.shared_bytes = module_->resources().shared_bytes;
  record.registers = module_->resources().registers;
  record.estimated_occupancy = resident.occupancy * std::min(1.0, static_cast<double>(grid) / room);
}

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

double CudaLaunch::measure_occupancy(std::byte* scratch) {
  const Target& target = queue_.device.target;
  Schedule instrumented = schedule_;
  instrumented.instrumented = true;
  instrumented.has_twins = false;
  const kfuse::cuda::CompiledKernel compiled = compile_kernel(*kernel_, instrumented, target);
  const Module module(queue_.device, compiled, kernel_->symbol);
  Residence residence;
  for (std::size_t phase = 0; phase < choices_.size(); ++phase) {
    // The plain build's launch, unless reading the clock took registers, and it no longer fits.
    BlockSearch::Choice choice = choices_[phase];
    if (residency(target.device, compiled.resources, choice.block).blocks <
        residency(target.device, module_->resources(), choice.block).blocks)
      choice = module.choose(request_for(schedule_, geometry_.phases[phase]));
    std::vector<WarpSpan> spans(static_cast<std::size_t>(choice.grid * choice.block / warp_size));
    const std::shared_ptr<Buffer> recorded = queue_.allocate(spans.size() * sizeof(WarpSpan));
    words_[word::spans] = reinterpret_cast<std::intptr_t>(recorded->data);
    set_phase(phase, scratch);
    module.launch(choice, queue_.stream(), words_);
    if (kernel_->has_checks) queue_.note_checks();
    queue_.copy_to_host(spans.data(), recorded->data, recorded->bytes);
    residence.add_launch(std::move(spans));
  }
  return residence.mean_warps() * warp_size / target.device.max_threads_per_sm;
}

kfuse::cuda::CompiledKernel CudaLaunch::measure(std::int64_t bytes_moved) {
  queue_.require_no_capture("Measuring a kernel", "Measure it before the capture begins.");
  const Gpu::Relaxed relaxed(queue_.device.gpu);
  kfuse::cuda::CompiledKernel compiled = inspect(*kernel_, *arguments_, queue_.device.target);
  kfuse::cuda::Measurement& measured = compiled.measured.emplace();
  const std::shared_ptr<Buffer> scratch =
      queue_.allocate(std::max<std::size_t>(scratch_bytes(), 1));
  measured.achieved_occupancy = measure_occupancy(scratch->data);
  StreamSink sink(queue_);
  measured.seconds = seconds_for(queue_, [&] { emit(scratch->data, sink); });
  measured.gb_per_second = static_cast<double>(bytes_moved) / measured.seconds / 1e9;
  measured.bandwidth_share = measured.gb_per_second * 1e9 / copy_bytes_per_second(queue_);
  return compiled;
}

std::vector<kfuse::cuda::CompiledKernel> StepLaunch::measure(std::int64_t bytes_moved) {
  if (recipe_) recipe_->bind(*arguments_, scratch_ ? scratch_->data : nullptr);
  std::vector<kfuse::cuda::CompiledKernel> all;
  all.reserve(count());
  for (std::size_t i = 0; i < count(); ++i) {
    launches_[i].rebase();
    all.push_back(launches_[i].measure(recipe_ ? bytes_of(recipe_->kernels[i]) : bytes_moved));
  }
  return all;
}

std::vector<kfuse::cuda::CompiledKernel> measure(Launch& loaded, std::int64_t bytes_moved) {
  return static_cast<StepLaunch&>(loaded).measure(bytes_moved);
}

}  // namespace kfuse::jit::cuda

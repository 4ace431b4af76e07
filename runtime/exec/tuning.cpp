// The part of the Executor that tunes a kernel before it runs.

#include "fusion/work.hpp"
#include "jit/binary.hpp"
#include "jit/build_id.hpp"
#include "runtime/exec/contest.hpp"
#include "runtime/exec/executor.hpp"

#include <fmt/ranges.h>

namespace kfuse::runtime {
namespace {

std::string text_of(const ir::Tuning::Steps& steps) {
  std::vector<std::string> turns;
  for (std::size_t knob = 0; knob < steps.size(); ++knob) {
    if (steps[knob] != 0)
      turns.push_back(fmt::format("{} {:+}", ir::knob_names[knob], int{steps[knob]}));
  }
  return fmt::format("{}", fmt::join(turns, ", "));
}

}  // namespace

void Executor::tune(TuningScope& scope, const fusion::Step& step,
                    const fusion::KernelPlan& kernel) {
  ir::Arguments arguments;
  fusion::bind(kernel, graph_, bound_.addresses, launches_.sizes, arguments);
  if (kernel.only_checks || !Contest::can_take(kernel.kernel, arguments, queue_)) return;
  if (queue_.is_capturing())
    ir::fail(
        ErrorCode::invalid_argument,
        "tune: the stream is being captured into a CUDA graph. Tune before the capture begins.");
  const std::string key = Tunings::key(kernel, arguments);
  if (scope.has_met(engine_, site_.device, key)) return;
  TunedKernel tuned{kernel.name, to_string(site_.device), fusion::work_of(kernel, graph_).elements};
  std::optional<Winner> winner = engine_.tunings.find(site_.device, key);

  const bool uses_disk = !jit::build_id().empty() && engine_.config().cache_enabled;
  const std::string on_disk =
      fmt::format("{}{} tuned for {}\n{}", jit::build_id(), site_.backend.target_name(),
                  site_.backend.capacity(), key);
  if (const auto stored = !winner && uses_disk ? engine_.disk.read(on_disk) : std::nullopt)
    jit::unpack_binary(*stored, winner.emplace());
  if (!winner) {
    const auto make_launch = [&](ir::Arguments& own) {
      std::unique_ptr<jit::Launch> launch = queue_.make_launch();
      const Job job{kernel, *launch, own, launches_.key};
      launch->schedule(kernel.kernel, own);
      make_key(job);
      launch->load(find_or_make(job));
      launch->reserve();
      return launch;
    };
    order_reads(step);
    const HostTime time(engine_, HostTime::counted_elsewhere);
    winner = Contest(queue_, kernel.kernel, std::move(arguments), make_launch,
                     engine_.interpreter_lock.is_interrupted)
                 .run(tuned);
    if (uses_disk) engine_.disk.write(on_disk, jit::pack_binary(*winner, "\n"));
  }
  engine_.tunings.add(site_.device, key, *winner);
  tuned.change = text_of(winner->steps);
  tuned.usual_seconds = static_cast<double>(winner->usual_nanoseconds) / 1e9;
  tuned.seconds = static_cast<double>(winner->nanoseconds) / 1e9;
  scope.add(engine_, site_.device, key, std::move(tuned));
}

}  // namespace kfuse::runtime

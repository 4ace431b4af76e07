// The part of the Executor that gets a kernel's code: from memory, from disk, or from the compiler.

#include "jit/build_id.hpp"
#include "runtime/exec/executor.hpp"
#include "runtime/system/dump.hpp"

#include <fmt/ranges.h>

#include <chrono>
#include <deque>

namespace kfuse::runtime {
namespace {

using Stats = FusionStatsSnapshot;

constexpr std::size_t steps_ahead = 64;  // Their code is held until they run, outside any bound.

}  // namespace

std::string Executor::compile(const Job& job) {
  const std::filesystem::path& dump_dir = engine_.environment.dump_dir;
  jit::Listings listings;
  using Steady = std::chrono::steady_clock;
  const bool tracking = engine_.stats.tracking();
  const Steady::time_point start = tracking ? Steady::now() : Steady::time_point{};
  std::string binary;
  instrument(
      RecordKind::compilation, [&](profiling::Sample& sample) { describe(sample, job.kernel); },
      [&] { binary = job.launch.compile(dump_dir.empty() ? nullptr : &listings); });
  if (tracking) {
    const std::chrono::nanoseconds taken = Steady::now() - start;
    engine_.stats.add(&Stats::compilations);
    engine_.stats.add(&Stats::compile_nanoseconds, static_cast<std::uint64_t>(taken.count()));
  }
  if (!dump_dir.empty()) {
    const auto lines = site_.backend.describer()(job.kernel.kernel, job.arguments);
    listings.emplace_back(
        "txt", fmt::format("{}\n{}", fmt::join(lines, "\n"), job.kernel.kernel.to_string()));
    dump(dump_dir, "kernel", job.key, listings);
  }
  return binary;
}

std::shared_ptr<const jit::Code> Executor::make_code(const Job& job) {
  engine_.stats.add(&Stats::cache_misses);
  const jit::Launch& launch = job.launch;
  if (!engine_.disk.is_on() || jit::build_id().empty() || !engine_.config().cache_enabled)
    return launch.link(compile(job));
  // Loaded code belongs to one device, and a binary serves all that are like it.
  const std::string key =
      fmt::format("{}{}\n{}", jit::build_id(), site_.backend.target_name(),
                  std::string_view(job.key).substr(0, job.key.size() - sizeof(Device::index)));
  // A dump needs the compiler's listings.
  if (const auto stored =
          engine_.environment.dump_dir.empty() ? engine_.disk.read(key) : std::nullopt) {
    std::shared_ptr<const jit::Code> code = launch.link(*stored);
    engine_.stats.add(&Stats::disk_cache_hits);
    return code;
  }
  const std::string binary = compile(job);
  std::shared_ptr<const jit::Code> code = launch.link(binary);
  engine_.disk.write(key, binary);
  return code;
}

std::shared_ptr<const jit::Code> Executor::find_or_make(const Job& job) {
  auto found = engine_.kernels.get_or_make(job.key, [&] { return make_code(job); });
  engine_.stats.add(&Stats::cache_hits, found.hit ? 1 : 0);
  engine_.stats.add(&Stats::cache_evictions, found.evictions);
  if (!found.hit) engine_.fit_executables();
  return std::move(found.value);
}

void Executor::schedule(const Job& job) {
  fusion::bind(job.kernel, graph_, bound_.addresses, launches_.sizes, job.arguments);
  engine_.tunings.apply(site_.device, job.kernel, job.arguments);
  job.launch.schedule(job.kernel.kernel, job.arguments);
  make_key(job);
}

void Executor::make_key(const Job& job) const {
  job.key = job.kernel.key;
  job.launch.append_key(job.key);
  job.key.append(reinterpret_cast<const char*>(&site_.device.index), sizeof(Device::index));
  if (keys_ != nullptr) keys_->insert(job.key);
}

/// Results that have no memory yet are taken to be aligned, as they will be.
void Executor::make_ahead() {
  std::deque<std::pair<Launches::Slot, std::string>> owned;
  std::vector<std::pair<Job, Ready*>> jobs;
  const std::size_t end = std::min(end_, bound_.steps_done + steps_ahead);
  for (looked_ahead_ = bound_.steps_done; looked_ahead_ < end; ++looked_ahead_) {
    const fusion::Step& step = plan_.steps[looked_ahead_];
    for (const fusion::KernelPlan& kernel : step.kernels) {
      auto& [slot, key] = owned.emplace_back(Launches::Slot{queue_.make_launch(), {}}, "");
      const Job job{kernel, *slot.launch, slot.arguments, key};
      try {
        schedule(job);
      } catch (const Error&) {
        continue;  // It fails again in its turn, when the steps before it have run.
      }
      if (!engine_.kernels.contains(key) && !ready_.contains(key))
        jobs.emplace_back(job, &ready_[key]);
    }
  }
  std::atomic<std::size_t> next = 0;
  engine_.devices.open(Device::cpu()).run_on_threads(static_cast<int>(jobs.size()), [&] {
    for (std::size_t i = next++; i < jobs.size(); i = next++) {
      try {
        jobs[i].second->code = find_or_make(jobs[i].first);
      } catch (...) {
        jobs[i].second->failure = std::current_exception();
      }
    }
  });
}

std::shared_ptr<const jit::Code> Executor::code_for(const Job& job) {
  if (ready_.empty() || !ready_.contains(job.key)) {
    if (std::shared_ptr<const jit::Code> code = engine_.kernels.find(job.key)) {
      ++counted_.cache_hits;
      return code;
    }
    const HostTime compiling(engine_, HostTime::counted_elsewhere);
    // With selection on, later steps may be for another device.
    const bool alone = plan_.steps.size() == 1 && plan_.steps[0].kernels.size() == 1;
    if (!alone && looked_ahead_ <= bound_.steps_done && !engine_.selector.is_on()) make_ahead();
  }
  const HostTime compiling(engine_, HostTime::counted_elsewhere);
  const auto ready = ready_.extract(job.key);
  if (ready.empty()) return find_or_make(job);
  if (ready.mapped().failure) std::rethrow_exception(ready.mapped().failure);
  return std::move(ready.mapped().code);
}

jit::Launch& Executor::prepare(std::size_t step, std::size_t index) {
  const fusion::KernelPlan& kernel = plan_.steps[step].kernels[index];
  Launches::Slot& slot = launches_.slot(queue_, plan_, step, index, step - bound_.steps_done);
  std::vector<ir::IndexMap>& maps = slot.arguments.maps;
  const auto start_of = [&](std::size_t map) -> std::int64_t {
    const ir::NodeId memory = kernel.maps[map].memory;
    return memory == ir::no_node ? 0 : reinterpret_cast<std::intptr_t>(bound_.addresses[memory]);
  };
  if (tuning_ != nullptr) {
    tune(*tuning_, plan_.steps[step], kernel);
  } else if (slot.code) {
    for (std::size_t i = 0; i < maps.size(); ++i) maps[i].base = start_of(i) + slot.offsets[i];
    slot.launch->rebase();
    slot.launch->load(slot.code);
    ++counted_.cache_hits;
    return *slot.launch;
  }
  const Job job{kernel, *slot.launch, slot.arguments, launches_.key};
  schedule(job);
  std::shared_ptr<const jit::Code> code = code_for(job);
  if (launches_.are_kept()) {
    slot.offsets.resize(maps.size());
    for (std::size_t i = 0; i < maps.size(); ++i) slot.offsets[i] = maps[i].base - start_of(i);
    slot.code = code;
  }
  slot.launch->load(std::move(code));
  return *slot.launch;
}

void Executor::compile_only(std::set<std::string>& keys) {
  keys_ = &keys;
  end_ = plan_.steps.size();
  for (bound_.steps_done = 0; bound_.steps_done < end_;) {
    const fusion::Step& first = plan_.steps[bound_.steps_done];
    const std::span steps(&first, first.pipeline ? first.pipeline->steps : 1);
    std::vector<jit::Launch*> loaded;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      for (std::size_t kernel = 0; kernel < steps[i].kernels.size(); ++kernel)
        loaded.push_back(&prepare(bound_.steps_done + i, kernel));
    }
    if (first.pipeline) make_pipeline(steps, loaded);
    for (jit::Launch* each : loaded) each->clear();
    bound_.steps_done += steps.size();
  }
  counted_ = {};
}

}  // namespace kfuse::runtime

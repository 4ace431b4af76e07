#include "runtime/selection/database.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <span>

namespace kfuse::runtime {
namespace {

/// The lower of two middles: whatever disturbs a run makes it slower.
double seconds_at(const Database::Runs& runs, std::int64_t bytes) {
  std::array<double, Database::recent_runs> copy{};
  const std::span sorted(copy.begin(), std::ranges::copy(runs.seconds_per_byte, copy.begin()).out);
  const auto middle = sorted.begin() + (std::ssize(sorted) - 1) / 2;
  std::ranges::nth_element(sorted, middle);
  return *middle * static_cast<double>(std::max<std::int64_t>(bytes, 1));
}

Database::Runs& runs_on(Database::Kernel& kernel, std::string_view device) {
  const auto found = std::ranges::find(kernel.runs, device, &Database::Runs::device);
  if (found != kernel.runs.end()) return *found;
  // With its room made first, a failure to allocate cannot leave it there with no time in it.
  Database::Runs added{std::string(device)};
  added.seconds_per_byte.reserve(Database::recent_runs);
  return kernel.runs.emplace_back(std::move(added));
}

}  // namespace

Database::Key Database::key_of(std::uint64_t kernel_id, std::int64_t bytes) {
  return {kernel_id, static_cast<int>(std::bit_width(static_cast<std::uint64_t>(bytes)))};
}

Database::Kernel& Database::use(Key key) {
  auto& kernels = contents_.kernels;
  if (kernels.size() >= most_kernels && !kernels.contains(key)) {
    std::vector<std::uint64_t> uses;
    uses.reserve(kernels.size());
    for (const auto& [each, kernel] : kernels) uses.push_back(kernel.last_use);
    const auto newest_dropped = uses.begin() + std::ssize(uses) / 16;
    std::ranges::nth_element(uses, newest_dropped);
    std::erase_if(kernels,
                  [&](const auto& each) { return each.second.last_use <= *newest_dropped; });
  }
  Kernel& kernel = kernels[key];
  kernel.last_use = ++uses_;
  return kernel;
}

bool Database::hear(const profiling::Sample& sample) {
  const LaunchRecord& record = sample.record;
  if (record.kind == RecordKind::compilation) return false;
  const auto bytes = static_cast<std::int64_t>(std::clamp(sample.weight, 1.0, 0x1p62));
  const std::lock_guard lock(mutex_);
  Kernel& kernel = use(key_of(record.kernel_id, bytes));
  if (kernel.name.empty()) kernel.name = record.name;
  Runs& runs = runs_on(kernel, record.device);
  std::vector<double>& recent = runs.seconds_per_byte;
  if (recent.size() == recent_runs) recent.erase(recent.begin());
  recent.push_back(std::max(record.seconds, 0.0) / static_cast<double>(bytes));
  runs.bytes = bytes;
  runs.count += runs.count < INT64_MAX ? 1 : 0;
  return false;
}

Database::Timing Database::timing(std::uint64_t kernel_id, std::int64_t bytes,
                                  std::string_view device) const {
  const std::lock_guard lock(mutex_);
  const auto kernel = contents_.kernels.find(key_of(kernel_id, bytes));
  if (kernel == contents_.kernels.end()) return {};
  const auto runs = std::ranges::find(kernel->second.runs, device, &Runs::device);
  return runs == kernel->second.runs.end() ? Timing{}
                                           : Timing{runs->count, seconds_at(*runs, bytes)};
}

std::int64_t Database::choices(std::uint64_t kernel_id, std::int64_t bytes, bool add_one) {
  const std::lock_guard lock(mutex_);
  if (add_one) return use(key_of(kernel_id, bytes)).choices++;
  const auto kernel = contents_.kernels.find(key_of(kernel_id, bytes));
  return kernel == contents_.kernels.end() ? 0 : kernel->second.choices;
}

std::vector<PerformanceEntry> Database::entries(std::optional<Key> only) const {
  const std::lock_guard lock(mutex_);
  const auto& kernels = contents_.kernels;
  const auto [first, last] =
      only ? kernels.equal_range(*only) : std::pair(kernels.begin(), kernels.end());
  std::vector<PerformanceEntry> all;
  for (auto each = first; each != last; ++each) {
    for (const Runs& runs : each->second.runs) {
      all.push_back({runs.device, each->second.name, each->first.kernel_id, runs.count, runs.bytes,
                     seconds_at(runs, runs.bytes)});
    }
  }
  return all;
}

void Database::set_score(const DeviceScore& score) {
  const std::lock_guard lock(mutex_);
  contents_.scores[score.device] = score;
}

std::optional<DeviceScore> Database::score(std::string_view device) const {
  const std::lock_guard lock(mutex_);
  const auto found = contents_.scores.find(device);
  return found == contents_.scores.end() ? std::nullopt : std::optional(found->second);
}

Database::Contents Database::contents() const {
  const std::lock_guard lock(mutex_);
  return contents_;
}

void Database::merge(const Contents& more) {
  const std::lock_guard lock(mutex_);
  for (const auto& [device, score] : more.scores) contents_.scores[device] = score;
  for (const auto& [key, given] : more.kernels) {
    Kernel& kernel = use(key);
    kernel.name = given.name;
    for (const Runs& runs : given.runs) runs_on(kernel, runs.device) = runs;
  }
}

void Database::clear_runs() {
  const std::lock_guard lock(mutex_);
  contents_.kernels.clear();
}

}  // namespace kfuse::runtime

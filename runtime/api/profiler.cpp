#include "runtime/api/subscription.hpp"
#include "runtime/lazy/handles.hpp"
#include "runtime/profiling/reports.hpp"
#include "runtime/profiling/tallies.hpp"

#include <cerrno>
#include <deque>
#include <fstream>
#include <system_error>
#include <tuple>

namespace kfuse {
namespace {

using namespace runtime::profiling;
using runtime::Handles;

// Past these, the rest are added up under one name.
constexpr std::size_t most_kernels = 8192;
constexpr std::size_t most_devices = 256;
constexpr std::size_t most_texts = 8192;  // Of labels, and of all the kernels' captions.
constexpr const char* others = "(others)";

/// Launches and their time, by some text.
class Shares {
 public:
  /// `room` is how many more texts may be kept.
  void add(const std::string& text, double seconds, std::size_t& room) {
    auto found = sums_.find(text);
    if (found == sums_.end()) {
      found = sums_.try_emplace(room > 0 ? text : others).first;
      if (room > 0) --room;
    }
    ++found->second.first;
    found->second.second += seconds;
  }

  [[nodiscard]] std::vector<Share> longest_first() const {
    std::vector<Share> all;
    all.reserve(sums_.size());
    for (const auto& [text, sum] : sums_) all.push_back({text, sum.first, sum.second});
    std::ranges::sort(all, std::greater{}, &Share::seconds);
    return all;
  }

 private:
  std::map<std::string, std::pair<std::int64_t, double>> sums_;
};

struct KernelTally {
  Shares uses;
  std::int64_t launches = 0;
  double total_seconds = 0;
  double min_seconds = std::numeric_limits<double>::infinity();
  double max_seconds = 0;
  WorkTally work;
};

struct DeviceTally {
  Peaks* peaks = nullptr;
  BusyTime busy;
  WorkTally work;
};

/// All but the records.
struct Tallies {
  void add(const Sample& sample);

  using KernelKey = std::tuple<std::uint64_t, RecordKind, std::string, std::string>;
  std::map<KernelKey, KernelTally, std::less<>> kernels;
  std::map<std::string, DeviceTally> devices;
  Shares labels;
  std::size_t room_for_labels = most_texts;
  std::size_t room_for_uses = most_texts;
  ProfileTotals totals;
  WorkTally work;
};

void Tallies::add(const Sample& sample) {
  const LaunchRecord& record = sample.record;
  auto found = kernels.find(std::tie(record.kernel_id, record.kind, record.name, record.device));
  if (found == kernels.end()) {
    found =
        kernels
            .try_emplace(kernels.size() < most_kernels
                             ? KernelKey{record.kernel_id, record.kind, record.name, record.device}
                             : KernelKey{0, record.kind, others, others})
            .first;
  }
  KernelTally& kernel = found->second;
  ++kernel.launches;
  kernel.total_seconds += record.seconds;
  kernel.min_seconds = std::min(kernel.min_seconds, record.seconds);
  kernel.max_seconds = std::max(kernel.max_seconds, record.seconds);
  kernel.work.add(record);
  if (record.kind == RecordKind::compilation) {
    ++totals.compilations;
    totals.compile_seconds += record.seconds;
    return;
  }
  if (record.kind == RecordKind::external) {
    ++totals.external_calls;
    totals.external_seconds += record.seconds;
  } else {
    ++totals.launches;
    totals.kernel_seconds += record.seconds;
    totals.last_kernel_seconds = record.seconds;
  }
  work.add(record);
  labels.add(record.label, record.seconds, room_for_labels);
  const char* colon = record.label.empty() || record.shapes.empty() ? "" : ": ";
  kernel.uses.add(record.label + colon + record.shapes, record.seconds, room_for_uses);
  const bool has_room = devices.size() < most_devices || devices.contains(record.device);
  DeviceTally& device = has_room ? devices[record.device] : devices[others];
  if (device.peaks == nullptr) device.peaks = sample.peaks;
  device.busy.add(sample.start(), sample.end());
  device.work.add(record);
}

struct Recorder final : Listener {
  explicit Recorder(std::size_t most) : max_records(most) {}

  bool hear(const Sample& sample) override {
    const std::lock_guard lock(mutex);
    wall.cover(sample.end());
    tallies.add(sample);
    records.push_back(sample.record);
    if (records.size() > max_records) {
      records.pop_front();
      ++tallies.totals.dropped_records;
    }
    return false;
  }
  [[nodiscard]] bool wants_captions() const override { return true; }
  void miss() noexcept override {
    const std::lock_guard lock(mutex);
    ++tallies.totals.untimed_launches;
  }
  void spend(double ProfileTotals::* total, double seconds) noexcept override {
    const std::lock_guard lock(mutex);
    tallies.totals.*total += seconds;
  }
  void set_running(bool running, double now) override {
    const std::lock_guard lock(mutex);
    wall.set_running(running, now);
  }

  const std::size_t max_records;
  cache::ForkSafeMutex mutex;
  std::deque<LaunchRecord> records;
  Tallies tallies;
  WallTime wall;
};

std::optional<DevicePeak> peak_of(const Tallies& tallies, const std::string& name) {
  const auto device = tallies.devices.find(name);
  if (device == tallies.devices.end() || !device->second.work.has_rates()) return std::nullopt;
  return device->second.peaks->known(name);
}

std::vector<KernelRow> kernels_of(const Tallies& tallies) {
  std::vector<KernelRow> all;
  all.reserve(tallies.kernels.size());
  for (const auto& [key, kernel] : tallies.kernels) {
    const auto& [id, kind, name, device] = key;
    all.push_back({{kind, name, id, device, kernel.launches, kernel.total_seconds,
                    kernel.total_seconds / static_cast<double>(kernel.launches), kernel.min_seconds,
                    kernel.max_seconds, kernel.work.bytes(),
                    kernel.work.throughput(peak_of(tallies, device))},
                   kernel.uses.longest_first()});
  }
  std::ranges::sort(all, std::greater{},
                    [](const KernelRow& row) { return row.kernel.total_seconds; });
  return all;
}

std::vector<DeviceProfile> devices_of(const Tallies& tallies) {
  std::vector<DeviceProfile> all;
  for (const auto& [name, device] : tallies.devices) {
    const std::optional<DevicePeak> peak = peak_of(tallies, name);
    all.push_back({name, device.busy.seconds(), device.busy.share_of(tallies.totals.wall_seconds),
                   device.work.throughput(peak), peak});
  }
  return all;
}

}  // namespace

struct Profiler::State {
  State(const Engine& engine, std::size_t max_records)
      : recorder(std::make_shared<Recorder>(max_records)),
        subscription(Handles::state(engine), recorder) {}

  /// Calls `read` under the lock, once the recorder is up to date.
  auto with_latest(const auto& read) {
    subscription.flush();
    const double now = subscription.now();
    const std::lock_guard lock(recorder->mutex);
    recorder->tallies.totals.wall_seconds = recorder->wall.seconds(now);
    recorder->tallies.totals.bytes = recorder->tallies.work.bytes().value_or(0);
    return read(*recorder);
  }
  Tallies tallies() {
    return with_latest([](const Recorder& latest) { return latest.tallies; });
  }

  const std::shared_ptr<Recorder> recorder;
  Subscription subscription;
};

Profiler::Scope::Scope(const Profiler& profiler) : state_(profiler.state_) {
  state_->subscription.enter_scope();
}
Profiler::Scope::~Scope() { state_->subscription.leave_scope(); }

Profiler::Profiler(const Engine& engine, std::int64_t max_records) {
  if (max_records < 0)
    ir::fail(ErrorCode::invalid_config, "Profiler: max_records is {}, and must be 0 or more",
             max_records);
  state_ = std::make_shared<State>(engine, static_cast<std::size_t>(max_records));
}

void Profiler::add_engine(const Engine& engine) const {
  state_->subscription.add_engine(Handles::state(engine));
}
void Profiler::start() const { state_->subscription.set_running(true); }
void Profiler::stop() const { state_->subscription.set_running(false); }
bool Profiler::is_running() const { return state_->subscription.is_running(); }

void Profiler::clear() const {
  state_->subscription.flush();
  const double now = state_->subscription.now();
  Recorder& recorder = *state_->recorder;
  std::deque<LaunchRecord> old;
  const std::lock_guard lock(recorder.mutex);
  recorder.records.swap(old);
  recorder.tallies = {};
  recorder.wall.clear(now);
}

std::vector<LaunchRecord> Profiler::records() const {
  auto [records, tallies] = state_->with_latest([](const Recorder& latest) {
    return std::pair(std::vector(latest.records.begin(), latest.records.end()), latest.tallies);
  });
  std::map<std::string, std::optional<DevicePeak>> peaks;
  for (const auto& [name, device] : tallies.devices) peaks[name] = peak_of(tallies, name);
  for (LaunchRecord& record : records) {
    WorkTally work;
    work.add(record);
    record.throughput = work.throughput(peaks[record.device]);
  }
  return std::move(records);
}

std::vector<KernelProfile> Profiler::kernels() const {
  std::vector<KernelProfile> all;
  for (KernelRow& row : kernels_of(state_->tallies())) all.push_back(std::move(row.kernel));
  return all;
}

std::vector<DeviceProfile> Profiler::devices() const { return devices_of(state_->tallies()); }

ProfileTotals Profiler::totals() const {
  return state_->with_latest([](const Recorder& latest) { return latest.tallies.totals; });
}

std::string Profiler::summary() const {
  const Tallies tallies = state_->tallies();
  return summary_text(tallies.totals, devices_of(tallies), tallies.labels.longest_first(),
                      kernels_of(tallies));
}

void Profiler::save_trace(const std::string& path) const {
  if (path.find('\0') != std::string::npos)
    ir::fail(ErrorCode::invalid_argument, "save_trace: the path holds a NUL byte");
  const std::vector<LaunchRecord> all = records();
  std::ofstream file(path, std::ios::binary);
  if (file) {
    write_trace(file, all);
    file.close();
  }
  if (!file)
    ir::fail(ErrorCode::io_failed, "save_trace: cannot write \"{}\": {}", path,
             std::generic_category().message(errno));
}

}  // namespace kfuse

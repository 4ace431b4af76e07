#include "runtime/profiling/peaks.hpp"

#include "ir/fail.hpp"

#include <unistd.h>

#include <chrono>
#include <thread>

namespace kfuse::runtime::profiling {
namespace {

constexpr std::size_t most_devices = 256;

thread_local int undisturbed_depth = 0;

jit::Backend* backend_named(const Devices& devices, const std::string& name) {
  for (const auto& [device, backend] : devices.opened()) {
    if (to_string(device) == name) return backend;
  }
  return nullptr;
}

}  // namespace

Undisturbed::Undisturbed() { ++undisturbed_depth; }
Undisturbed::~Undisturbed() { --undisturbed_depth; }
bool Undisturbed::on_this_thread() { return undisturbed_depth > 0; }

void Peaks::set(const std::string& device, DevicePeak peak) {
  const std::lock_guard lock(mutex_);
  if (entries_.size() >= most_devices && !entries_.contains(device))
    ir::fail(ErrorCode::invalid_argument, "set_peak: an engine keeps the peaks of {} devices",
             most_devices);
  entries_[device].peak = peak;
}

std::optional<DevicePeak> Peaks::get(const std::string& device) {
  jit::Backend* backend = backend_named(devices_, device);
  std::unique_lock<std::mutex> lock(mutex_);
  if (backend == nullptr && !entries_.contains(device)) return std::nullopt;
  Entry& entry = entries_[device];
  if (backend == nullptr || Undisturbed::on_this_thread()) return entry.peak;
  // Two measurements at once would each find half.
  while (entry.measuring_in == getpid() && !entry.peak) {
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    lock.lock();
  }
  if (entry.peak) return entry.peak;
  entry.measuring_in = getpid();
  lock.unlock();
  try {
    const Undisturbed undisturbed;
    const DevicePeak measured = backend->measure_peak();
    lock.lock();
    entry.measuring_in = 0;
    return entry.peak = entry.peak.value_or(measured);
  } catch (const std::exception& error) {
    lock.lock();
    entry.measuring_in = 0;
    entry.failure = error.what();
    throw;
  }
}

std::optional<DevicePeak> Peaks::find(const std::string& device) {
  if (!failure(device).empty()) return std::nullopt;
  try {
    return get(device);
  } catch (const Error&) {
    return std::nullopt;  // The entry has the reason, and the report shows it.
  }
}

std::string Peaks::failure(const std::string& device) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(device);
  return found == entries_.end() || found->second.peak ? "" : found->second.failure;
}

std::optional<DevicePeak> Peaks::want(const std::string& device) {
  const std::lock_guard lock(mutex_);
  if (entries_.size() >= most_devices && !entries_.contains(device)) return std::nullopt;
  Entry& entry = entries_[device];
  entry.wanted = !entry.peak && entry.measuring_in == 0;
  return entry.peak;
}

void Peaks::measure_wanted() {
  std::vector<std::string> wanted;
  {
    const std::lock_guard lock(mutex_);
    for (auto& [device, entry] : entries_) {
      if (std::exchange(entry.wanted, false)) wanted.push_back(device);
    }
  }
  for (const std::string& device : wanted) find(device);
}

}  // namespace kfuse::runtime::profiling

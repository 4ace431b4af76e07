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

std::optional<DevicePeak> Peaks::measure(const std::string& device) {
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
  } catch (const std::exception&) {
    lock.lock();
    entry.measuring_in = 0;
    throw;
  }
}

std::optional<DevicePeak> Peaks::known(const std::string& device) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(device);
  return found == entries_.end() ? std::nullopt : found->second.peak;
}

}  // namespace kfuse::runtime::profiling

#include "jit/cuda/device_state.hpp"

#include <chrono>
#include <list>
#include <thread>

namespace kfuse::jit::cuda {
namespace {

// The driver tells of a graph's end from a thread of its own, a little after the host has ended it.
constexpr int most_waits_for_graphs = 50;
constexpr std::chrono::milliseconds wait_for_graphs{1};

/// Closing waits for the default stream, which a capture may bar.
bool is_barred(DeviceState& device) {
  bool capturing = false;
  device.gpu.clean_up([&] { capturing = device.streams.any_capturing(nullptr); });
  return capturing;
}

bool has_graphs(DeviceState& device) {
  device.graphs.collect();
  return !device.graphs.empty();
}

/// Those that could not be destroyed yet. It is never destroyed, since engines may close at exit.
struct Closing {
  std::mutex mutex;
  std::list<std::unique_ptr<DeviceState>> waiting;
};

Closing& closing() {
  static auto* const all = new Closing;
  return *all;
}

}  // namespace

DeviceState::DeviceState(const Driver& driver, int index, const EngineOptions& options,
                         const Libraries& libraries)
    : gpu(driver, index),
      target(gpu.properties, options.cuda.heuristics,
             Nvrtc::load(libraries.nvrtc, driver.major_version), gpu.has_clusters),
      blas(gpu, libraries.cublaslt),
      dnn(gpu, libraries.cudnn),
      memory(gpu, streams, releases, options.cuda.allocator, options.pool_max_bytes),
      exports(gpu, streams, options.pool_max_bytes) {}

// Graphs, exports and releases have buffers and frees, which need `memory`.
DeviceState::~DeviceState() {
  graphs.clear();
  finish_with_host();
}

void DeviceState::finish_with_host() noexcept {
  exports.collect(streams.default_stream);
  releases.finish();
}

void DeviceState::close(std::unique_ptr<DeviceState> device) noexcept {
  if (!Driver::is_usable()) return;
  auto& [mutex, waiting] = closing();
  std::list<std::unique_ptr<DeviceState>> all;
  for (int waits = 0; has_graphs(*device) && waits < most_waits_for_graphs; ++waits)
    std::this_thread::sleep_for(wait_for_graphs);
  if (const bool barred = is_barred(*device); barred || has_graphs(*device)) {
    barred ? device->collect() : device->finish_with_host();
    device->memory.abandon_host();
    all.push_back(std::move(device));
  }
  {
    const std::lock_guard lock(mutex);
    all.splice(all.end(), waiting);
  }
  all.remove_if([](const std::unique_ptr<DeviceState>& each) {
    return !has_graphs(*each) && !is_barred(*each);
  });
  const std::lock_guard lock(mutex);
  waiting.splice(waiting.end(), all);
}

void DeviceState::collect() noexcept {
  graphs.collect();
  own_clean_ups.collect();
  releases.collect();
}

}  // namespace kfuse::jit::cuda

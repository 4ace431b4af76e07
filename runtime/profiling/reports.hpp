#pragma once

// The profile and the monitor's state as text.

#include <kfuse/monitor.hpp>
#include <kfuse/profiler.hpp>

#include <iosfwd>
#include <span>

namespace kfuse::runtime::profiling {

/// Some launches, added up under a label or a caption.
struct Share {
  std::string text;
  std::int64_t launches = 0;
  double seconds = 0;
};

/// A kernel, and its launches by label and shapes, longest first.
struct KernelRow {
  KernelProfile kernel;
  std::vector<Share> uses;
};

/// With a unit that suits it, as in "12.3 us".
std::string duration_text(double seconds);

std::string summary_text(const ProfileTotals& totals, std::span<const DeviceProfile> devices,
                         std::span<const Share> labels, std::span<const KernelRow> kernels);

void write_trace(std::ostream& out, std::span<const LaunchRecord> records);

std::string monitor_json(const MonitorOptions& options, const LiveMetrics& metrics,
                         std::span<const KernelWindow> windows, std::span<const Alert> alerts);

}  // namespace kfuse::runtime::profiling

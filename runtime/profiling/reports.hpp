#pragma once

// The profile and the monitor's state as text.

#include <kfuse/monitor.hpp>
#include <kfuse/profiler.hpp>

#include <iosfwd>
#include <map>
#include <span>

namespace kfuse::runtime::profiling {

/// By device, why its peak could not be measured.
using PeakFailures = std::map<std::string, std::string>;

/// With a unit that suits it, as in "12.3 us".
std::string duration_text(double seconds);

std::string summary_text(const ProfileTotals& totals, std::span<const DeviceProfile> devices,
                         std::span<const KernelProfile> kernels, const PeakFailures& failures);

void write_trace(std::ostream& out, std::span<const LaunchRecord> records);

std::string monitor_json(const MonitorOptions& options, const LiveMetrics& metrics,
                         std::span<const KernelWindow> windows, std::span<const Alert> alerts,
                         const PeakFailures& failures);

}  // namespace kfuse::runtime::profiling

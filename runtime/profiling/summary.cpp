#include "runtime/profiling/reports.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace kfuse::runtime::profiling {
namespace {

constexpr std::size_t table_rows = 10;
constexpr std::size_t uses_per_row = 3;

std::string rate_text(std::optional<double> rate) {
  return rate ? fmt::format("{:.{}f}", *rate, *rate < 100 ? 1 : 0) : "-";
}

std::string share_text(std::optional<double> share) {
  return share ? fmt::format("{:.0f}%", 100 * *share) : "-";
}

/// A name cannot be let break a line, or steer a terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return text;
}

std::string device_text(const DeviceProfile& device) {
  std::string text = fmt::format("{}: busy {} of the time", printable(device.device),
                                 share_text(device.utilization));
  const Throughput& rates = device.throughput;
  if (rates.gb_per_second) {
    text += fmt::format("; {} GB/s", rate_text(rates.gb_per_second));
    if (device.peak)
      text += fmt::format(", {} of its peak of {}", share_text(rates.bandwidth_share),
                          rate_text(device.peak->gb_per_second));
  }
  if (rates.estimated_gflop_per_second) {
    text += fmt::format("; an estimated {} GFLOP/s", rate_text(rates.estimated_gflop_per_second));
    if (device.peak)
      text += fmt::format(", {} of {}", share_text(rates.estimated_compute_share),
                          rate_text(device.peak->gflop_per_second));
  }
  return text + '\n';
}

std::string time_share_text(const ProfileTotals& totals, double seconds) {
  const double all_seconds = totals.kernel_seconds + totals.external_seconds;
  return all_seconds > 0 ? share_text(seconds / all_seconds) : "-";
}

std::string labels_text(const ProfileTotals& totals, std::span<const Share> labels) {
  if (std::ranges::all_of(labels, &std::string::empty, &Share::text)) return "";
  constexpr const char* row = "{:>9} {:>5} {:>8}  {}\n";
  std::string text = fmt::format(row, "total", "share", "launches", "label");
  for (const auto& [label, launches, seconds] : labels.first(std::min(labels.size(), table_rows))) {
    text += fmt::format(row, duration_text(seconds), time_share_text(totals, seconds), launches,
                        label.empty() ? "(none)" : printable(label));
  }
  if (labels.size() > table_rows) text += fmt::format("and {} more\n", labels.size() - table_rows);
  return text + '\n';
}

/// The lines under a kernel's row. They have figures only if they divide its launches.
std::string uses_text(const ProfileTotals& totals, std::span<const Share> uses) {
  constexpr const char* row = "{:>9} {:>5} {:>8}    {}\n";
  if (uses.size() == 1)
    return uses[0].text.empty() ? "" : fmt::format(row, "", "", "", printable(uses[0].text));
  std::string text;
  for (const auto& [caption, launches, seconds] : uses.first(std::min(uses.size(), uses_per_row))) {
    text += fmt::format(row, duration_text(seconds), time_share_text(totals, seconds), launches,
                        printable(caption));
  }
  if (uses.size() > uses_per_row)
    text += fmt::format(row, "", "", "", fmt::format("and {} more", uses.size() - uses_per_row));
  return text;
}

std::string table_text(const ProfileTotals& totals, std::span<const KernelRow> kernels) {
  constexpr const char* row = "{:>9} {:>5} {:>8} {:>9} {:>9} {:>9} {:>7} {:>5} {:>9}  {:<7} {}\n";
  std::string text = fmt::format(row, "total", "share", "launches", "mean", "min", "max", "GB/s",
                                 "peak", "~GFLOP/s", "device", "kernel");
  std::size_t count = 0;
  bool above_peak = false;
  for (const auto& [kernel, uses] : kernels) {
    if (kernel.kind == RecordKind::compilation || ++count > table_rows) continue;
    const Throughput& rates = kernel.throughput;
    above_peak = above_peak || rates.bandwidth_share > 1;
    text += fmt::format(
        row, duration_text(kernel.total_seconds), time_share_text(totals, kernel.total_seconds),
        kernel.launches, duration_text(kernel.mean_seconds), duration_text(kernel.min_seconds),
        duration_text(kernel.max_seconds), rate_text(rates.gb_per_second),
        share_text(rates.bandwidth_share), rate_text(rates.estimated_gflop_per_second),
        printable(kernel.device),
        printable(kernel.name) + (kernel.kind == RecordKind::external ? " (external)" : ""));
    text += uses_text(totals, uses);
  }
  if (count > table_rows) text += fmt::format("and {} more\n", count - table_rows);
  text += "~ marks an estimate.";
  return text +
         (above_peak ? " The peak is that of memory, so work in a cache can pass it.\n" : "\n");
}

}  // namespace

std::string duration_text(double seconds) {
  const int unit = seconds < 0.9995e-3 ? 2 : (seconds < 0.9995 ? 1 : 0);
  const double value = seconds * (unit == 2 ? 1e6 : (unit == 1 ? 1e3 : 1));
  const int decimals = value < 9.995 ? 2 : (value < 99.95 ? 1 : 0);
  return fmt::format("{:.{}f} {}", value, decimals, unit == 2 ? "us" : (unit == 1 ? "ms" : "s"));
}

std::string summary_text(const ProfileTotals& totals, std::span<const DeviceProfile> devices,
                         std::span<const Share> labels, std::span<const KernelRow> kernels) {
  std::string text = fmt::format("wall time     {:>9}\n", duration_text(totals.wall_seconds));
  const auto line = [&](const char* what, double seconds, std::int64_t count) {
    return fmt::format("{:<14}{:>9} in {}", what, duration_text(seconds), count);
  };
  text += fmt::format("{}, moving {:.1f} MB\n",
                      line("launches", totals.kernel_seconds, totals.launches),
                      static_cast<double>(totals.bytes) / 1e6);
  text += line("external ops", totals.external_seconds, totals.external_calls) + '\n';
  text += line("compilations", totals.compile_seconds, totals.compilations) + '\n';
  text += fmt::format(
      "host work     {:>9}: recording {}, planning {}, launching {}\n",
      duration_text(totals.record_seconds + totals.plan_seconds + totals.launch_seconds),
      duration_text(totals.record_seconds), duration_text(totals.plan_seconds),
      duration_text(totals.launch_seconds));
  if (totals.untimed_launches > 0)
    text += fmt::format("launches that could not be timed: {}\n", totals.untimed_launches);
  if (totals.dropped_records > 0)
    text += fmt::format("records counted here but no longer kept: {}\n", totals.dropped_records);
  if (totals.launches + totals.external_calls == 0)
    return text + "Nothing ran. Ops are lazy, so evaluate the results while the profiler runs.\n";
  for (const DeviceProfile& device : devices) text += device_text(device);
  const auto lacks_peak = [](const DeviceProfile& device) {
    return device.throughput.gb_per_second && !device.peak;
  };
  if (std::ranges::any_of(devices, lacks_peak))
    text += "For shares of a device's peak, call the engine's peak or set_peak.\n";
  return text + '\n' + labels_text(totals, labels) + table_text(totals, kernels);
}

}  // namespace kfuse::runtime::profiling

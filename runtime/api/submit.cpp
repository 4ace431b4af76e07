// What a host tells the Engine about its own kernels, devices and labels.

#include "runtime/lazy/handles.hpp"

#include <cmath>

namespace kfuse {
namespace {

using runtime::profiling::LabelScope;
using runtime::profiling::max_name_bytes;

// About 300 years, so that no sum of times overflows.
constexpr double max_seconds = 1e10;

void require(bool holds, const char* function, const char* field, auto value,
             std::string_view rule) {
  if (!holds)
    ir::fail(ErrorCode::invalid_argument, "{}: {} is {}, and must be {}", function, field, value,
             rule);
}

void check_name(const char* function, const char* field, std::string_view name) {
  if (!name.empty() && name.size() <= max_name_bytes) return;
  ir::fail(ErrorCode::invalid_argument, "{}: {} is {} bytes long, and must be from 1 to {}",
           function, field, name.size(), max_name_bytes);
}

void check(const LaunchRecord& record) {
  constexpr const char* function = "submit";
  require(record.kind <= RecordKind::compilation, function, "kind", static_cast<int>(record.kind),
          "kernel, external or compilation");
  check_name(function, "name", record.name);
  check_name(function, "device", record.device);
  if (!record.label.empty()) check_name(function, "label", record.label);
  if (!record.shapes.empty()) check_name(function, "shapes", record.shapes);
  require(record.seconds >= 0 && record.seconds <= max_seconds, function, "seconds", record.seconds,
          "from 0 to 1e10");
  const double start = record.start_seconds.value_or(0);
  require(std::abs(start) <= max_seconds, function, "start_seconds", start, "within 1e10 of 0");
  const double occupancy = record.estimated_occupancy.value_or(0);
  require(occupancy >= 0 && occupancy <= 1, function, "estimated_occupancy", occupancy,
          "from 0 to 1");
  const auto check_count = [&](const char* field, std::optional<std::int64_t> count) {
    require(count.value_or(0) >= 0, function, field, count.value_or(0), "0 or more");
  };
  check_count("elements", record.elements);
  check_count("bytes", record.bytes);
  check_count("estimated_flops", record.estimated_flops);
  check_count("grid", record.grid);
  check_count("block", record.block);
  check_count("shared_bytes", record.shared_bytes);
  check_count("registers", record.registers);
  check_count("threads", record.threads);
  check_count("vector_width", record.vector_width);
}

}  // namespace

Label::Label(std::string_view name) {
  check_name("Label", "the name", name);
  entered_ = std::make_shared<LabelScope>(name);
}
Label::~Label() = default;

void Engine::submit(LaunchRecord record) const {
  check(record);
  if (record.kernel_id == 0) record.kernel_id = cache::KeyHash{}(record.name);
  record.throughput = {};
  if (const auto label = LabelScope::current(); label && record.label.empty())
    record.label = *label;
  const auto weight = static_cast<double>(record.bytes.value_or(record.elements));
  const auto flops = static_cast<double>(record.estimated_flops.value_or(0));
  // At best an instruction does two flops.
  state_->instruments.submit({std::move(record), weight, flops / 2});
  state_->instruments.follow_up();
}

DevicePeak Engine::peak(Device device) const {
  state_->devices.open(device);
  if (const std::optional<DevicePeak> peak = state_->instruments.peaks.measure(to_string(device)))
    return *peak;
  ir::fail(ErrorCode::invalid_argument,
           "peak: it cannot be measured from an alert's callback, or an op that is being timed");
}

void Engine::set_peak(std::string_view device, DevicePeak peak) const {
  check_name("set_peak", "device", device);
  for (const auto& [field, value] : {std::pair("gb_per_second", peak.gb_per_second),
                                     std::pair("gflop_per_second", peak.gflop_per_second)})
    require(value > 0 && std::isfinite(value), "set_peak", field, value, "finite and above 0");
  state_->instruments.peaks.set(std::string(device), peak);
}

}  // namespace kfuse

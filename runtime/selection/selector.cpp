#include "runtime/selection/selector.hpp"

#include "ir/fail.hpp"

#include <fmt/ranges.h>

#include <charconv>
#include <cmath>

namespace kfuse::runtime {
namespace {

// For a device that neither the config nor NVML gives a figure for.
constexpr double cpu_watts = 100;
constexpr double other_watts = 300;
constexpr std::size_t longest_name = 64;

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  ir::fail(ErrorCode::invalid_config, "SelectionConfig: {}",
           fmt::format(format, std::forward<Args>(args)...));
}

std::optional<Device> device_named(std::string_view name) {
  constexpr std::string_view prefix = "cuda:";
  int index = 0;
  if (name.starts_with(prefix)) std::from_chars(name.begin() + prefix.size(), name.end(), index);
  for (const Device device : {Device::cpu(), Device::cuda(index)}) {
    if (to_string(device) == name) return device;
  }
  return std::nullopt;
}

std::shared_ptr<const experimental::Executor> executor_named(const Roster& roster,
                                                             std::string_view name) {
  const auto found = std::ranges::find(roster.executors, name, &experimental::Executor::name);
  return found != roster.executors.end() ? *found : nullptr;
}

void validate(const Roster& roster) {
  const SelectionConfig& config = roster.config;
  const auto check_name = [&](const char* field, const std::string& name) {
    if (device_named(name) || executor_named(roster, name)) return;
    std::string known = R"("cpu", "cuda:0" and so on)";
    for (const auto& executor : roster.executors) known += fmt::format(", \"{}\"", executor->name);
    refuse("{} has \"{}\", and the devices are {}", field, name, known);
  };
  if (config.strategy > Strategy::prefer)
    refuse("strategy is {}, which is none", static_cast<int>(config.strategy));
  for (const std::string& name : config.devices) {
    check_name("devices", name);
    if (std::ranges::count(config.devices, name) > 1) refuse("devices has \"{}\" twice", name);
  }
  for (const auto& [name, watts] : config.watts) {
    check_name("watts", name);
    if (watts <= 0 || !std::isfinite(watts))
      refuse("watts of {} is {}, and must be positive", name, watts);
  }
  if (config.strategy == Strategy::prefer && config.preferred.empty())
    refuse("the strategy is prefer, and preferred names no device");
  if (config.preferred.empty()) return;
  check_name("preferred", config.preferred);
  if (!config.devices.empty() && std::ranges::count(config.devices, config.preferred) == 0)
    refuse("preferred is \"{}\", which devices leaves out", config.preferred);
}

void validate(const experimental::Executor& executor) {
  const auto reject = [&](const std::string& problem) {
    ir::fail(ErrorCode::invalid_argument, "add_executor: \"{}\" {}", executor.name, problem);
  };
  if (executor.version != experimental::op_list_version) {
    reject(fmt::format("is for version {} of the op list, and this kfuse makes version {}",
                       executor.version, experimental::op_list_version));
  }
  if (executor.name.empty() || executor.name.size() > longest_name || executor.name == "cpu" ||
      executor.name.starts_with("cuda:"))
    reject(fmt::format("needs a name of 1 to {} bytes that is not one of kfuse's devices'",
                       longest_name));
  if (!executor.run) reject("has no run function");
  const std::vector<std::string_view> known = executor_op_names();
  for (const std::string& op : executor.ops) {
    if (std::ranges::count(known, op) == 0)
      reject(fmt::format("lists the op \"{}\", and the ops are: {}", op, fmt::join(known, ", ")));
  }
}

}  // namespace

std::shared_ptr<const Roster> Selector::roster() const {
  const std::lock_guard lock(mutex_);
  return roster_;
}

Place Selector::open_place(const Roster& roster, const std::string& name) {
  Place place{name, device_named(name).value_or(Device::cpu())};
  place.backend = &devices_.open(place.device);
  place.executor = executor_named(roster, name);
  place.gauge = std::make_shared<MemoryGauge>(*place.backend);
  place.watts = name == "cpu" ? cpu_watts : other_watts;
  place.watts_source = "assumed";
  if (const auto stated = roster.config.watts.find(name); stated != roster.config.watts.end()) {
    place.watts = stated->second;
    place.watts_source = "stated";
  } else if (const std::optional<double> limit = place.backend->power_limit_watts()) {
    place.watts = *limit;
    place.watts_source = "its limit, from NVML";
  }
  return place;
}

std::vector<Place> Selector::open_places(const Roster& roster) {
  std::vector<Place> places;
  places.reserve(roster.config.devices.size());
  for (const std::string& name : roster.config.devices) places.push_back(open_place(roster, name));
  if (!places.empty()) return places;
  // A GPU that was not asked for by name may be missing. `explain` then says why.
  const auto optionally = [&](const std::string& name, const auto& action) {
    try {
      action();
    } catch (const Error& error) {
      places.push_back({.name = name, .why_unavailable = error.what()});
    }
  };
  if (roster.config.strategy == Strategy::prefer)
    std::ignore = open_place(roster, roster.config.preferred);
  places.push_back(open_place(roster, "cpu"));
  optionally("cuda", [&] {
    for (int index = 0, count = devices_.gpu_count(); index < count; ++index) {
      const std::string name = to_string(Device::cuda(index));
      optionally(name, [&] { places.push_back(open_place(roster, name)); });
    }
  });
  for (const auto& executor : roster.executors)
    places.push_back(open_place(roster, executor->name));
  return places;
}

bool Selector::replace(const std::shared_ptr<const Roster>& expected, Roster next) {
  const bool on = !next.places.empty();
  const auto made = std::make_shared<const Roster>(std::move(next));
  const std::lock_guard lock(mutex_);
  if (roster_ != expected) return false;
  if (on && !on_) instruments_.add(database);
  if (on_ && !on) instruments_.remove(*database);
  roster_ = made;
  on_ = on;
  return true;
}

void Selector::change(Calibrate calibrate, const std::function<void(Roster&)>& edit) {
  // No lock may be held over the calibration, so a change that lost a race is made again.
  for (bool done = false; !done;) {
    const std::shared_ptr<const Roster> before = roster();
    Roster next{before->config, before->executors};
    edit(next);
    validate(next);
    if (next.config.strategy != Strategy::off) next.places = open_places(next);
    for (const Place& place : next.places) {
      if (database->score(place.name)) continue;
      if (const auto score = calibrate(place, devices_.options)) database->set_score(*score);
    }
    done = replace(before, std::move(next));
  }
}

void Selector::set_config(const SelectionConfig& config, Calibrate calibrate) {
  change(calibrate, [&](Roster& next) { next.config = config; });
}

void Selector::add_executor(experimental::Executor executor, Calibrate calibrate) {
  validate(executor);
  const auto shared = std::make_shared<const experimental::Executor>(std::move(executor));
  change(calibrate, [&](Roster& next) {
    if (executor_named(next, shared->name))
      ir::fail(ErrorCode::invalid_argument, "add_executor: there is one named \"{}\" already",
               shared->name);
    next.executors.push_back(shared);
  });
}

void Selector::send_all_to(const Place& executor) {
  Roster only{{Strategy::prefer, executor.name, {executor.name}}, {executor.executor}};
  only.places = open_places(only);
  replace(roster(), std::move(only));
}

std::vector<DeviceScore> Selector::calibrate_afresh(Calibrate calibrate) {
  std::vector<DeviceScore> scores;
  for (const Place& place : open_places(*roster())) {
    if (const auto score = calibrate(place, devices_.options))
      database->set_score(scores.emplace_back(*score));
  }
  return scores;
}

}  // namespace kfuse::runtime

#include "runtime/selection/choice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace kfuse::runtime {
namespace {

constexpr double unknown = std::numeric_limits<double>::infinity();
constexpr std::int64_t trusted_runs = 3;  // The first is cold, and any one may be disturbed.
constexpr std::int64_t trial_period = 4;
constexpr double hopeless_ratio = 10;  // A trial costs a compilation too.
constexpr double recheck_period = 64;  // Times the ratio of the costs, so rechecks add under 2%.
constexpr std::int64_t trifling_bytes = 1 << 20;
constexpr double least_free_share = 0.001;

const char* aim_of(Strategy strategy) {
  switch (strategy) {
    case Strategy::balanced:
      return "it has the least time over the share of its memory that stays free";
    case Strategy::energy_efficient: return "it takes the least energy";
    case Strategy::prefer: return "it is the fastest, and the preferred device cannot run this";
    default: return "it is the fastest";
  }
}

std::string duration(double seconds) {
  return seconds < 1e-3 ? fmt::format("{:.1f} us", seconds * 1e6)
                        : fmt::format("{:.2f} ms", seconds * 1e3);
}

double roofline_seconds(const DeviceScore& score, const WorkloadProfile& workload) {
  const double seconds_per_gb =
      std::max(1 / score.gb_per_second,
               workload.estimated_flops_per_byte.value_or(0) / score.gflop_per_second);
  return score.launch_seconds + static_cast<double>(workload.bytes) * 1e-9 * seconds_per_gb;
}

}  // namespace

Choice::Choice(const Roster& roster, Database& database, const Task& task, bool binding)
    : roster_(roster), database_(database), task_(task) {
  offers_.reserve(roster.places.size());
  for (const Place& place : roster.places) offers_.push_back(make_offer(place));
  for (const Offer& offer : offers_) {
    if (!offer.obstacle.empty()) continue;
    if (roster.config.strategy == Strategy::prefer &&
        offer.place->name == roster.config.preferred) {
      chosen_ = &offer;
      verdict_ = "it is preferred";
      return;
    }
    if (chosen_ == nullptr || cost(offer) < cost(*chosen_)) chosen_ = &offer;
  }
  if (chosen_ == nullptr) return;
  const bool alone = std::ranges::count(offers_, "", &Offer::obstacle) == 1;
  verdict_ = alone ? "no other device can run this" : aim_of(roster.config.strategy);
  if (!alone)
    consider_trials(1 + database.choices(task.parts[0].kernel_id, task.parts[0].bytes, binding));
}

const StepOps& Choice::ops() {
  if (!ops_) ops_ = list_ops(task_.graph, task_.plan, task_.step);
  return *ops_;
}

std::string Choice::obstacle(const Place& place) {
  if (!place.why_unavailable.empty()) return place.why_unavailable;
  if (!place.backend->is_usable()) return "it cannot be used after a fork, or during exit";
  if (const ExternalFacts* external = task_.external) {
    const bool has = place.device == Device::cpu() ? external->on_cpu : external->on_cuda;
    return has && !place.executor ? "" : "the external op has no function for it";
  }
  const auto is_turned = [&](ir::NodeId id) { return task_.plan.inner_axes[id] != 0; };
  if (place.executor && (std::ranges::any_of(task_.step.reads, is_turned) ||
                         std::ranges::any_of(task_.step.outputs, is_turned)))
    return "a value has its channels last, for a conv";
  return place.executor ? why_unsupported(*place.executor, ops()) : "";
}

double Choice::move_seconds(const Place& place) const {
  if (place.device == task_.home) return 0;
  const auto copies = static_cast<double>(task_.step.reads.size() + task_.step.outputs.size());
  const double gb = static_cast<double>(task_.read_bytes + task_.written_bytes) * 1e-9;
  double seconds = 0;
  for (const Device end : {task_.home, place.device}) {
    const std::optional<DeviceScore> score = database_.score(to_string(end));
    if (score && score->copy_seconds && score->copy_gb_per_second)
      seconds += copies * *score->copy_seconds + gb / *score->copy_gb_per_second;
  }
  return seconds;
}

Choice::Offer Choice::make_offer(const Place& place) {
  Offer offer{&place, obstacle(place)};
  if (!offer.obstacle.empty()) return offer;
  const bool at_home = place.device == task_.home && !place.executor;
  const std::int64_t needed = at_home ? 0 : task_.read_bytes + task_.written_bytes;
  if (roster_.config.strategy == Strategy::balanced || needed > trifling_bytes ||
      (place.executor && place.executor->memory)) {
    const experimental::MemoryUse memory = place.memory();
    if (needed > memory.free_bytes)
      return {&place,
              fmt::format("it has {} bytes free, and this needs {}", memory.free_bytes, needed)};
    offer.free_share = std::clamp(
        static_cast<double>(memory.free_bytes - needed) / static_cast<double>(memory.total_bytes),
        least_free_share, 1.0);
  }
  offer.move_seconds = move_seconds(place);
  const std::optional<DeviceScore> score = database_.score(place.name);
  double measured = 0;
  double estimated = 0;
  offer.runs = INT64_MAX;
  const auto add = [&](const WorkloadProfile& part) {
    const Database::Timing timing = database_.timing(part.kernel_id, part.bytes, place.name);
    offer.runs = std::min(offer.runs, timing.runs);
    measured += timing.seconds;
    if (score) estimated += roofline_seconds(*score, part);
  };
  if (place.executor) {
    add(task_.whole());
  } else {
    std::ranges::for_each(task_.parts, add);
  }
  if (offer.runs > 0) offer.measured_seconds = measured;
  if (score) offer.estimated_seconds = estimated;
  return offer;
}

double Choice::cost(const Offer& offer, std::optional<double> seconds) const {
  const double total = seconds.value_or(unknown) + offer.move_seconds;
  switch (roster_.config.strategy) {
    case Strategy::balanced: return total / offer.free_share;
    case Strategy::energy_efficient: return total * offer.place->watts;
    default: return total;
  }
}

double Choice::cost(const Offer& offer) const {
  return cost(offer, offer.measured_seconds ? offer.measured_seconds : offer.estimated_seconds);
}

/// Now and then another device gets the task, so that neither a wrong estimate nor a few disturbed
/// runs can keep it out for ever.
void Choice::consider_trials(std::int64_t turn) {
  if (turn % trial_period != 0) return;
  const double best = cost(*chosen_);
  const Offer* trial = nullptr;
  for (const Offer& offer : offers_) {
    if (&offer == chosen_ || !offer.obstacle.empty()) continue;
    const double at_best = std::min(cost(offer), cost(offer, offer.estimated_seconds.value_or(0)));
    const bool is_new = offer.runs < trusted_runs && at_best <= hopeless_ratio * best;
    const double period = recheck_period * std::exp2(std::ceil(std::log2(cost(offer) / best)));
    const bool is_due = offer.runs > 0 && std::fmod(static_cast<double>(turn), period) == 0;
    if ((is_new || is_due) && (trial == nullptr || offer.runs < trial->runs)) trial = &offer;
  }
  if (trial == nullptr) return;
  chosen_ = trial;
  verdict_ = trial->runs < trusted_runs ? "it is being tried, having too few runs to go by"
                                        : "it is being tried again, in case it has become quicker";
}

std::vector<std::string> Choice::reasons() const {
  std::vector<std::string> lines = {
      chosen_ != nullptr ? fmt::format("device: {}, because {}", chosen_->place->name, verdict_)
                         : "device: none can run this"};
  for (const Offer& offer : offers_) {
    std::string& line =
        lines.emplace_back(fmt::format("  {}: {}", offer.place->name, offer.obstacle));
    if (!offer.obstacle.empty()) continue;
    if (offer.measured_seconds) {
      line += fmt::format("{} measured in {} run{}", duration(*offer.measured_seconds), offer.runs,
                          offer.runs == 1 ? "" : "s");
    } else {
      line +=
          offer.estimated_seconds ? duration(*offer.estimated_seconds) + " estimated" : "no data";
    }
    if (offer.place->device != task_.home) {
      line += fmt::format(", and an estimated {} to move {} bytes", duration(offer.move_seconds),
                          task_.read_bytes + task_.written_bytes);
    }
    if (roster_.config.strategy == Strategy::balanced)
      line += fmt::format(", with {:.0f}% of its memory free", 100 * offer.free_share);
    if (roster_.config.strategy == Strategy::energy_efficient)
      line += fmt::format(", at {:g} W ({})", offer.place->watts, offer.place->watts_source);
  }
  return lines;
}

}  // namespace kfuse::runtime

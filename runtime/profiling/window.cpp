#include "runtime/profiling/window.hpp"

#include "runtime/profiling/peaks.hpp"
#include "runtime/profiling/reports.hpp"
#include "runtime/profiling/tallies.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

namespace kfuse::runtime::profiling {
namespace {

constexpr std::int64_t trend_samples = 5;
constexpr std::int64_t checks_per_block = 10;
constexpr std::size_t most_history = 32;
// A median must pass this many times its usual drift: under normal noise, 2.7 standard deviations.
constexpr double drifts_of_noise = 4;
// Noise slows some launches, and a degradation nearly all. So the quickest tenth is what is judged.
constexpr double quick_share = 0.1;
// A kernel that is seldom launched would take minutes to fill a block with slow launches.
constexpr double stale_seconds = 1;
constexpr std::int64_t least_judged = 10;
constexpr double far_beyond_critical = 1.25;
// By default half a second, which is longer than a busy scheduler keeps a thread waiting.
constexpr double short_share_of_sustain = 0.25;
// An interrupt takes this long, so less says nothing of the kernel.
constexpr double least_slowdown_seconds = 20e-6;
constexpr double clock_resolution_seconds = 1e-9;

std::vector<double> values_of(const auto& items, const auto& figure) {
  std::vector<double> values;
  values.reserve(items.size());
  for (const auto& item : items) values.push_back(static_cast<double>(std::invoke(figure, item)));
  return values;
}

/// The value that a share of the others lie under, rounded down.
double quantile(std::vector<double> values, double share) {
  const auto place =
      values.begin() + static_cast<std::ptrdiff_t>(share * static_cast<double>(values.size() - 1));
  std::ranges::nth_element(values, place);
  return *place;
}

double median(std::vector<double> values) { return quantile(std::move(values), 0.5); }

double mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double deviation(std::span<const double> values) {
  const double centre = mean(values);
  double squares = 0;
  for (const double value : values) squares += (value - centre) * (value - centre);
  return values.size() < 2 ? 0 : std::sqrt(squares / static_cast<double>(values.size() - 1));
}

}  // namespace

double Usual::ratio(double its_seconds, double weight) const {
  const double scaled = seconds_per_weight * weight;
  const double expected =
      std::clamp(its_seconds, std::min(seconds, scaled), std::max(seconds, scaled));
  return std::max(its_seconds, clock_resolution_seconds) /
         std::max(expected, clock_resolution_seconds);
}

struct Window::Judging {
  const Sample& sample;
  const MonitorOptions& options;
  const Spending& spending;
  Points recent;
  std::vector<Finding> findings = {};
};

Window::Points Window::latest(std::int64_t wanted) const {
  return {points_.end() - std::min(wanted, count()), points_.end()};
}

Window::Points Window::without_stale(const Judging& judging) {
  const Points& recent = judging.recent;
  const auto kept = recent.end() - std::min(least_judged, std::ssize(recent));
  const double oldest = judging.spending.seconds - stale_seconds;
  return {std::ranges::lower_bound(recent.begin(), kept, oldest, {}, &Point::spent_before),
          recent.end()};
}

Usual Window::usual_of(const Points& points) {
  return {median(values_of(points, &Point::seconds)),
          median(values_of(points, [](const Point& each) { return each.seconds / each.weight; }))};
}

std::vector<Window::Finding> Window::add(const Sample& sample, const MonitorOptions& options,
                                         Spending& spending) {
  const LaunchRecord& record = sample.record;
  points_.push_back({record.seconds, std::max(sample.weight, 1.0), sample.instructions,
                     record.elements, record.bytes, record.estimated_flops,
                     record.estimated_occupancy, spending.seconds});
  if (count() > options.window_samples) points_.pop_front();
  ++seen_;
  spending.seconds += record.seconds;
  spending.lost_seconds += record.seconds * (1 - 1 / slowness_);
  const std::int64_t block = std::max(options.window_samples / 2, options.min_samples);
  const bool ends_block = seen_ % block == 0;
  Judging judging{sample, options, spending, latest(block)};
  if (baseline_) judge_slowdown(*baseline_, judging);
  if (seen_ >= options.min_samples &&
      (ends_block || seen_ % std::max<std::int64_t>(block / checks_per_block, 1) == 0)) {
    if (baseline_) judge_degradation(*baseline_, judging);
    if (std::ranges::all_of(judging.recent, [&](const Point& each) {
          return each.seconds >= options.short_launch_seconds;
        })) {
      judge_bandwidth(judging);
      judge_occupancy(judging);
    }
  }
  if (ends_block) {
    const Usual usual = usual_of(judging.recent);
    if (options.max_variation > 0) judge_variation(usual, judging);
    if ((seen_ / block - 1) % history_stride_ == 0) remember(usual);
    // A degradation must not become the baseline while it is waiting to ring.
    const Bell& bell = bells_[static_cast<std::size_t>(AlertType::degradation)];
    const bool waiting = (degraded_since_ && !bell.holding) ||
                         (critical_since_ && bell.holding != Severity::critical);
    if (!waiting) settle_baseline();
  }
  return std::move(judging.findings);
}

void Window::remember(const Usual& block) {
  if (history_.size() == most_history) {
    for (std::size_t i = 0; i < most_history / 2; ++i) history_[i] = history_[2 * i];
    history_.resize(most_history / 2);
    history_stride_ *= 2;
  }
  history_.push_back(block);
}

/// The baseline is the median of all that the window has seen, so a slow slide shows too, and a
/// change becomes the new usual only once it has lasted as long as what came before.
void Window::settle_baseline() {
  const Usual baseline{median(values_of(history_, &Usual::seconds)),
                       median(values_of(history_, &Usual::seconds_per_weight))};
  baseline_ = baseline;
  drift_ = median(values_of(history_, [&](const Usual& each) {
    const double weight = each.seconds > 0 ? each.seconds / each.seconds_per_weight : 1;
    return std::abs(baseline.ratio(each.seconds, weight) - 1);
  }));
}

bool Window::rings(AlertType type, Severity severity, const Judging& judging) {
  Bell& bell = bells_[static_cast<std::size_t>(type)];
  const double now = judging.sample.end();
  const bool quiet = bell.last >= severity && now - bell.last_time < judging.options.quiet_seconds;
  if (quiet || bell.holding >= severity) return false;
  bell = {severity, severity, now};
  return true;
}

void Window::judge_slowdown(const Usual& baseline, Judging& judging) {
  const Point& point = points_.back();
  const double ratio = baseline.ratio(point.seconds, point.weight);
  const double limit = judging.options.slowdown_ratio;
  const double least_lost =
      std::max(least_slowdown_seconds, short_share_of_sustain * judging.options.sustain_seconds);
  if (ratio <= limit || point.seconds - point.seconds / ratio < least_lost) return;
  // It is not unexpected if the window holds another like it.
  const bool seen_before =
      std::any_of(points_.rbegin() + 1, points_.rend(), [&](const Point& each) {
        return baseline.ratio(each.seconds, each.weight) > std::max(limit, ratio / 2);
      });
  if (seen_before || !rings(AlertType::unexpected_slowdown, Severity::info, judging)) return;
  release(AlertType::unexpected_slowdown);
  judging.findings.push_back(
      {AlertType::unexpected_slowdown, Severity::info,
       fmt::format("one launch took {}, {:.1f} times the usual {}", duration_text(point.seconds),
                   ratio, duration_text(point.seconds / ratio))});
}

void Window::judge_degradation(Usual baseline, Judging& judging) {
  const MonitorOptions& options = judging.options;
  const Points recent = without_stale(judging);
  const double recovered = (1 + options.degradation_ratio) / 2;
  const auto ratio_of = [&](const Point& each) {
    return baseline.ratio(each.seconds, each.weight);
  };
  // Most checks end here, with nothing to sort.
  const auto quick = std::ranges::count_if(
      recent, [&](const Point& each) { return each.seconds < recovered * baseline.seconds; });
  const bool is_usual = 2 * quick >= std::ssize(recent);
  if (is_usual || median(values_of(recent, ratio_of)) < recovered) release(AlertType::degradation);
  const double ratio = is_usual ? 1 : quantile(values_of(recent, ratio_of), quick_share);
  const Moment now{judging.sample.end(), judging.spending};
  const auto has_lasted = [&](std::optional<Moment>& since, double limit) {
    if (ratio <= std::max(limit, 1 + drifts_of_noise * drift_)) {
      since.reset();
      return false;
    }
    since = since.value_or(now);
    const double spent = now.spending.seconds - since->spending.seconds;
    // A host may submit a batch of records at one time.
    const double lasted = std::max(now.time - since->time, spent);
    const bool is_far = ratio > far_beyond_critical * options.critical_ratio;
    if (lasted < options.sustain_seconds * (is_far ? short_share_of_sustain : 1)) return false;
    if (now.spending.lost_seconds - since->spending.lost_seconds >= options.min_lost_share * spent)
      return true;
    since.reset();  // It has cost the program too little, and starts again.
    settle_baseline();
    return false;
  };
  const bool critical = has_lasted(critical_since_, options.critical_ratio);
  const bool degraded = has_lasted(degraded_since_, options.degradation_ratio) || critical;
  slowness_ = degraded_since_ ? ratio : 1;
  const Severity severity = critical ? Severity::critical : Severity::warning;
  if (!degraded || !rings(AlertType::degradation, severity, judging)) return;
  judging.findings.push_back(
      {AlertType::degradation, severity,
       fmt::format("even the quick ones of the last {} launches take {:.2f} times the usual {}",
                   recent.size(), ratio, duration_text(baseline.seconds))});
}

/// Without the fastest and the slowest tenth, which one interruption would dominate. And in two
/// blocks running, since a single step in speed makes one block vary.
void Window::judge_variation(const Usual& block, Judging& judging) {
  std::vector<double> ratios = values_of(
      judging.recent, [&](const Point& each) { return block.ratio(each.seconds, each.weight); });
  std::ranges::sort(ratios);
  const std::size_t cut = ratios.size() / 10;
  const auto middle = std::span(ratios).subspan(cut, ratios.size() - 2 * cut);
  const double latest_variation = deviation(middle) / mean(middle);
  const double before = std::exchange(last_variation_, latest_variation);
  const double limit = judging.options.max_variation;
  if (std::max(before, latest_variation) <= limit) release(AlertType::high_variation);
  if (std::min(before, latest_variation) <= limit ||
      !rings(AlertType::high_variation, Severity::info, judging))
    return;
  judging.findings.push_back(
      {AlertType::high_variation, Severity::info,
       fmt::format("its times vary by {:.0f}% of their mean", 100 * latest_variation)});
}

/// By the best recent launch, since noise only ever slows one down.
void Window::judge_bandwidth(Judging& judging) {
  const double limit = judging.options.min_bandwidth_share;
  if (limit == 0) return;
  double bytes_per_second = 0;
  double instructions_per_second = 0;
  for (const Point& point : judging.recent) {
    if (!point.bytes || point.seconds == 0) return;
    bytes_per_second =
        std::max(bytes_per_second, static_cast<double>(*point.bytes) / point.seconds);
    instructions_per_second = std::max(instructions_per_second, point.instructions / point.seconds);
  }
  const std::optional<DevicePeak> peak = judging.sample.peaks->known(judging.sample.record.device);
  if (!peak) return;
  const double share = bytes_per_second / 1e9 / peak->gb_per_second;
  // A kernel that is busy computing has no use for more. The peak counts two flops to each.
  const double compute_share = 2 * instructions_per_second / 1e9 / peak->gflop_per_second;
  if (std::max(share, compute_share) >= limit) return release(AlertType::low_bandwidth);
  if (!rings(AlertType::low_bandwidth, Severity::warning, judging)) return;
  judging.findings.push_back(
      {AlertType::low_bandwidth, Severity::warning,
       fmt::format("at best it moves {:.3g} GB/s, {:.1f}% of the device's {:.0f}",
                   bytes_per_second / 1e9, 100 * share, peak->gb_per_second)});
}

void Window::judge_occupancy(Judging& judging) {
  double best = 0;
  for (const Point& point : judging.recent) best = std::max(best, point.occupancy.value_or(1));
  if (best >= judging.options.min_occupancy) return release(AlertType::low_occupancy);
  if (!rings(AlertType::low_occupancy, Severity::info, judging)) return;
  judging.findings.push_back({AlertType::low_occupancy, Severity::info,
                              fmt::format("its estimated occupancy is {:.0f}%", 100 * best)});
}

Trend Window::trend(const MonitorOptions& options) const {
  if (count() < 2 * trend_samples) return Trend::insufficient;
  const Points both = latest(2 * trend_samples);
  const std::vector<double> seconds = values_of(both, &Point::seconds);
  const std::vector<double> weights = values_of(both, &Point::weight);
  const double before = mean(std::span(seconds).first(trend_samples));
  const Usual usual{before, before / mean(std::span(weights).first(trend_samples))};
  const double ratio = usual.ratio(mean(std::span(seconds).last(trend_samples)),
                                   mean(std::span(weights).last(trend_samples)));
  if (ratio > 1 + options.trend_change) return Trend::degrading;
  return ratio < 1 - options.trend_change ? Trend::improving : Trend::stable;
}

void Window::describe(KernelWindow& window, const MonitorOptions& options,
                      const std::optional<DevicePeak>& peak) const {
  window.count = count();
  if (count() < options.min_samples) return;
  window.trend = trend(options);
  const std::vector<double> seconds = values_of(points_, &Point::seconds);
  window.mean_seconds = mean(seconds);
  window.min_seconds = std::ranges::min(seconds);
  window.max_seconds = std::ranges::max(seconds);
  window.stddev_seconds = deviation(seconds);
  WorkTally work;
  std::vector<double> occupancies;
  for (const Point& point : points_) {
    work.add(point.seconds, point.bytes, point.flops);
    if (point.occupancy) occupancies.push_back(*point.occupancy);
  }
  window.throughput = work.throughput(peak);
  if (!occupancies.empty()) window.estimated_occupancy = mean(occupancies);
}

std::pair<double, double> Window::typical() const {
  return {median(values_of(points_, &Point::elements)),
          median(values_of(points_, &Point::seconds))};
}

}  // namespace kfuse::runtime::profiling

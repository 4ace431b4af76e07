#include "fusion/stats.hpp"

#include "ir/fail.hpp"

#include <kfuse/detail/field_lists.hpp>

#include <fmt/format.h>

#include <array>
#include <ostream>

namespace kfuse {
namespace {

using Snapshot = FusionStatsSnapshot;

struct Count {
  const char* name;
  std::uint64_t Snapshot::* field;
};

struct Rate {
  const char* name;
  double (Snapshot::*get)() const noexcept;
};

#define KFUSE_COUNT(name) Count{#name, &Snapshot::name},
constexpr std::array counts = {KFUSE_STATS_FIELDS(KFUSE_COUNT)};
constexpr std::array counters = {KFUSE_STATS_COUNTERS(KFUSE_COUNT)};  // Without the gauges.
#undef KFUSE_COUNT
static_assert(sizeof(Snapshot) == counts.size() * sizeof(std::uint64_t), "a field is not listed");

constexpr std::array<Rate, 3> rates = {{
    {"fusion_rate", &Snapshot::fusion_rate},
    {"cache_hit_rate", &Snapshot::cache_hit_rate},
    {"launch_reduction_pct", &Snapshot::launch_reduction_pct},
}};

double ratio(std::uint64_t part, std::uint64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

double Snapshot::fusion_rate() const noexcept {
  return ratio(fused_executions, operations_recorded);
}

double Snapshot::cache_hit_rate() const noexcept {
  return ratio(cache_hits, cache_hits + cache_misses);
}

double Snapshot::launch_reduction_pct() const noexcept {
  return 100 * ratio(kernel_launches_saved, operations_recorded);
}

std::string Snapshot::to_string() const {
  std::string text;
  for (const Count& count : counts)
    text += fmt::format("{:<22}{:>16}\n", count.name, this->*count.field);
  for (const Rate& rate : rates)
    text += fmt::format("{:<22}{:>16.3f}\n", rate.name, (this->*rate.get)());
  return text;
}

std::string Snapshot::to_json() const {
  std::string text = "{";
  for (const Count& count : counts)
    text += fmt::format("\"{}\":{},", count.name, this->*count.field);
  for (const Rate& rate : rates) text += fmt::format("\"{}\":{},", rate.name, (this->*rate.get)());
  text.back() = '}';
  return text;
}

Snapshot operator-(const Snapshot& after, const Snapshot& before) {
  Snapshot difference = after;
  for (const auto& [name, field] : counters) {
    if (after.*field < before.*field) {
      ir::fail(ErrorCode::invalid_argument,
               "stats: {} fell from {} to {}. Subtract the earlier snapshot from the later, with "
               "no reset_stats between them.",
               name, before.*field, after.*field);
    }
    difference.*field -= before.*field;
  }
  return difference;
}

std::ostream& operator<<(std::ostream& out, const Snapshot& stats) {
  return out << stats.to_string();
}

Snapshot fusion::FusionStats::snapshot() {
  Snapshot copy;
  for (const Count& count : counters) {
    copy.*count.field = std::atomic_ref(counters_.*count.field).load(std::memory_order_relaxed);
  }
  return copy;
}

void fusion::FusionStats::add(const FusionStatsSnapshot& amounts) {
  for (const Count& count : counters) add(count.field, amounts.*count.field);
}

void fusion::FusionStats::reset() {
  for (const Count& count : counters) {
    std::atomic_ref(counters_.*count.field).store(0, std::memory_order_relaxed);
  }
}

}  // namespace kfuse

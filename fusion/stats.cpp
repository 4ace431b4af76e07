#include "fusion/stats.hpp"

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

constexpr std::array<Count, 17> counts = {{
    {"operations_recorded", &Snapshot::operations_recorded},
    {"immediate_executions", &Snapshot::immediate_executions},
    {"fused_executions", &Snapshot::fused_executions},
    {"fusion_opportunities", &Snapshot::fusion_opportunities},
    {"successful_fusions", &Snapshot::successful_fusions},
    {"kernel_launches_saved", &Snapshot::kernel_launches_saved},
    {"cache_hits", &Snapshot::cache_hits},
    {"cache_misses", &Snapshot::cache_misses},
    {"memory_saved_bytes", &Snapshot::memory_saved_bytes},
    {"kernel_launches", &Snapshot::kernel_launches},
    {"compilations", &Snapshot::compilations},
    {"cache_evictions", &Snapshot::cache_evictions},
    {"disk_cache_hits", &Snapshot::disk_cache_hits},
    {"compile_nanoseconds", &Snapshot::compile_nanoseconds},
    {"pool_bytes", &Snapshot::pool_bytes},
    {"cache_entries", &Snapshot::cache_entries},
    {"cache_bytes", &Snapshot::cache_bytes},
}};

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

std::ostream& operator<<(std::ostream& out, const Snapshot& stats) {
  return out << stats.to_string();
}

Snapshot fusion::FusionStats::snapshot() {
  Snapshot copy;
  for (const Count& count : counts) {
    copy.*count.field = std::atomic_ref(counters_.*count.field).load(std::memory_order_relaxed);
  }
  return copy;
}

void fusion::FusionStats::reset() {
  for (const Count& count : counts) {
    std::atomic_ref(counters_.*count.field).store(0, std::memory_order_relaxed);
  }
}

}  // namespace kfuse

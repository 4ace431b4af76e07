#pragma once

#include <kfuse/export.hpp>

#include <cstdint>
#include <string>
#include <string_view>

namespace kfuse {

/// How an Engine fuses and caches. A plain value: the builders return a changed copy, and the
/// whole is checked when an Engine takes it.
struct KFUSE_API FusionConfig {
  /// Off: each op runs at once as its own kernel.
  bool enabled = true;
  /// How many ops may wait. When more are recorded, the oldest ones run.
  std::int64_t max_pending_ops = 2048;
  /// A group with fewer ops runs op by op.
  std::int64_t min_fusion_ops = 2;
  /// Ops per kernel, 1024 at most. A recognised pattern counts as one, a view as none.
  std::int64_t max_fusion_ops = 1024;
  /// Off: nothing compiled is kept.
  bool cache_enabled = true;
  std::int64_t cache_max_entries = 1024;
  std::int64_t cache_max_bytes = std::int64_t{256} << 20;
  /// Off: no pattern is recognised, and nothing fuses past a reduction.
  bool detect_advanced_patterns = true;
  /// Off: the counters are not touched.
  bool track_stats = true;
  /// On: a multiply and the add that uses it may be rounded once, so fusion can change last bits.
  bool contract = false;
  /// On: a kernel also ends where more ops would not pay. Off: only `max_fusion_ops` ends it.
  bool fuse_by_cost = true;

  [[nodiscard]] static FusionConfig disabled() { return FusionConfig{}.with_enabled(false); }
  /// 64 pending ops and 16 to a kernel, whatever they cost.
  [[nodiscard]] static FusionConfig fixed_limits() {
    return {.max_pending_ops = 64, .max_fusion_ops = 16, .fuse_by_cost = false};
  }

  [[nodiscard]] FusionConfig with_enabled(bool on) const {
    return with(&FusionConfig::enabled, on);
  }
  [[nodiscard]] FusionConfig with_max_pending_ops(std::int64_t ops) const {
    return with(&FusionConfig::max_pending_ops, ops);
  }
  [[nodiscard]] FusionConfig with_min_fusion_ops(std::int64_t ops) const {
    return with(&FusionConfig::min_fusion_ops, ops);
  }
  [[nodiscard]] FusionConfig with_max_fusion_ops(std::int64_t ops) const {
    return with(&FusionConfig::max_fusion_ops, ops);
  }
  [[nodiscard]] FusionConfig with_cache(bool on) const {
    return with(&FusionConfig::cache_enabled, on);
  }
  [[nodiscard]] FusionConfig with_cache_size(std::int64_t entries) const {
    return with(&FusionConfig::cache_max_entries, entries);
  }
  [[nodiscard]] FusionConfig with_cache_bytes(std::int64_t bytes) const {
    return with(&FusionConfig::cache_max_bytes, bytes);
  }
  [[nodiscard]] FusionConfig with_advanced_patterns(bool on) const {
    return with(&FusionConfig::detect_advanced_patterns, on);
  }
  [[nodiscard]] FusionConfig with_stats(bool on) const {
    return with(&FusionConfig::track_stats, on);
  }
  [[nodiscard]] FusionConfig with_contract(bool on) const {
    return with(&FusionConfig::contract, on);
  }
  [[nodiscard]] FusionConfig with_fuse_by_cost(bool on) const {
    return with(&FusionConfig::fuse_by_cost, on);
  }

  /// Throws an Error that names the field if a value is out of range or contradicts another.
  void validate() const;

  [[nodiscard]] std::string to_json() const;
  /// Missing keys keep their defaults. Unknown and repeated keys are errors.
  [[nodiscard]] static FusionConfig from_json(std::string_view json);

  bool operator==(const FusionConfig&) const = default;

 private:
  template <class T>
  [[nodiscard]] FusionConfig with(T FusionConfig::* field, T value) const {
    FusionConfig copy = *this;
    copy.*field = value;
    return copy;
  }
};

}  // namespace kfuse

#include "fusion/group/grouping.hpp"
#include "ir/fail.hpp"

#include <kfuse/config.hpp>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <set>

namespace kfuse {
namespace {

using fusion::max_ops_per_kernel;
using Json = nlohmann::ordered_json;

constexpr int format_version = 2;
constexpr std::size_t max_json_bytes = 64 << 10;

/// A field is either a switch or a count.
struct Field {
  const char* name;
  bool FusionConfig::* flag;
  std::int64_t FusionConfig::* count;
};

constexpr std::array<Field, 11> fields = {{
    {"enabled", &FusionConfig::enabled, nullptr},
    {"max_pending_ops", nullptr, &FusionConfig::max_pending_ops},
    {"min_fusion_ops", nullptr, &FusionConfig::min_fusion_ops},
    {"max_fusion_ops", nullptr, &FusionConfig::max_fusion_ops},
    {"cache_enabled", &FusionConfig::cache_enabled, nullptr},
    {"cache_max_entries", nullptr, &FusionConfig::cache_max_entries},
    {"cache_max_bytes", nullptr, &FusionConfig::cache_max_bytes},
    {"detect_advanced_patterns", &FusionConfig::detect_advanced_patterns, nullptr},
    {"track_stats", &FusionConfig::track_stats, nullptr},
    {"contract", &FusionConfig::contract, nullptr},
    {"fuse_by_cost", &FusionConfig::fuse_by_cost, nullptr},
}};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  ir::fail(ErrorCode::invalid_config, "FusionConfig: {}",
           fmt::format(format, std::forward<Args>(args)...));
}

Json parse_object(std::string_view text) {
  if (text.size() > max_json_bytes) {
    refuse("the JSON is {} bytes long, and the limit is {}", text.size(), max_json_bytes);
  }
  if (text.find('\0') != std::string_view::npos) {
    refuse("the JSON holds NUL bytes, as UTF-16 does. Save it as UTF-8.");
  }
  std::set<std::string> seen;
  std::string key;
  const auto watch = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    using Event = Json::parse_event_t;
    if (depth > 0 && (event == Event::object_start || event == Event::array_start)) {
      refuse("\"{}\" holds an object or a list, and a config is one flat object", key);
    }
    if (event == Event::key) {
      key = parsed.get<std::string>();
      if (!seen.insert(key).second) refuse("the key \"{}\" is given twice", key);
    }
    return true;
  };
  try {
    Json json = Json::parse(text, watch, /*allow_exceptions=*/true, /*ignore_comments=*/true);
    if (!json.is_object()) refuse("the JSON must be an object, not of type {}", json.type_name());
    return json;
  } catch (const Json::exception& error) {
    refuse("not valid JSON: {}", error.what());
  }
}

std::int64_t whole_number(const std::string& key, const Json& value) {
  if (value.is_number_integer() &&
      (!value.is_number_unsigned() || value.get<std::int64_t>() >= 0)) {
    return value.get<std::int64_t>();
  }
  // Some writers have only one kind of number, and give 64.0 or 1e9.
  if (value.is_number_float() && std::abs(value.get<double>()) <= 0x1p53 &&
      value.get<double>() == std::trunc(value.get<double>())) {
    return value.get<std::int64_t>();
  }
  refuse("{} must be a whole number that fits int64, not {}", key, value.dump());
}

/// Gives a version 1 config the limits that it ran under. They were fixed unless it said otherwise,
/// and `fuse_by_cost` lifted them. One that names none of the three asked for the default.
void migrate_limits(const Json& object, FusionConfig& config) {
  const bool names_pending = object.contains("max_pending_ops");
  const bool names_fusion = object.contains("max_fusion_ops");
  if (!names_pending && !names_fusion && !object.contains("fuse_by_cost")) return;
  config.fuse_by_cost = object.value("fuse_by_cost", false);
  const FusionConfig usual = config.fuse_by_cost ? FusionConfig{} : FusionConfig::fixed_limits();
  if (!names_pending) config.max_pending_ops = usual.max_pending_ops;
  if (!names_fusion) config.max_fusion_ops = usual.max_fusion_ops;
  if (!config.fuse_by_cost) return;
  config.validate();
  constexpr std::int64_t least_that_bound = 1025;
  if (config.max_pending_ops < least_that_bound) config.max_pending_ops = usual.max_pending_ops;
  config.max_fusion_ops = usual.max_fusion_ops;
}

}  // namespace

void FusionConfig::validate() const {
  const auto at_least = [](const char* name, std::int64_t value, std::int64_t least,
                           const char* advice = "") {
    if (value < least) refuse("{} is {}, and must be at least {}{}", name, value, least, advice);
  };
  at_least("max_pending_ops", max_pending_ops, 1);
  at_least("min_fusion_ops", min_fusion_ops, 1);
  at_least("max_fusion_ops", max_fusion_ops, 1);
  const char* advice = cache_enabled ? ". To keep nothing, turn cache_enabled off." : "";
  at_least("cache_max_entries", cache_max_entries, cache_enabled ? 1 : 0, advice);
  at_least("cache_max_bytes", cache_max_bytes, cache_enabled ? 1 : 0, advice);
  if (max_fusion_ops > max_ops_per_kernel) {
    refuse("max_fusion_ops is {}, and must be at most {}", max_fusion_ops, max_ops_per_kernel);
  }
  if (min_fusion_ops > max_fusion_ops) {
    refuse("min_fusion_ops ({}) is above max_fusion_ops ({})", min_fusion_ops, max_fusion_ops);
  }
  if (min_fusion_ops - 1 > max_pending_ops) {
    refuse("min_fusion_ops ({}) cannot be reached with max_pending_ops ({})", min_fusion_ops,
           max_pending_ops);
  }
}

std::string FusionConfig::to_json() const {
  Json json = {{"version", format_version}};
  for (const Field& field : fields) {
    json[field.name] = field.flag != nullptr ? Json(this->*field.flag) : Json(this->*field.count);
  }
  return json.dump(2);
}

FusionConfig FusionConfig::from_json(std::string_view json) {
  const Json object = parse_object(json);
  const std::int64_t version = whole_number("version", object.value("version", Json(1)));
  if (version < 1 || version > format_version)
    refuse("version is {}, and this release reads versions 1 to {}", version, format_version);
  FusionConfig config;
  for (const auto& item : object.items()) {
    const std::string& key = item.key();
    if (key == "version") continue;
    const auto* field = std::ranges::find(fields, key, &Field::name);
    if (field == fields.end()) {
      std::string known = "version";
      for (const Field& each : fields) known += fmt::format(", {}", each.name);
      refuse("unknown key \"{}\". The keys are: {}.", key, known);
    }
    if (field->count != nullptr) {
      config.*field->count = whole_number(key, item.value());
    } else if (item.value().is_boolean()) {
      config.*field->flag = item.value().get<bool>();
    } else {
      refuse("{} must be true or false, not {}", key, item.value().dump());
    }
  }
  if (version == 1) migrate_limits(object, config);
  config.validate();
  return config;
}

}  // namespace kfuse

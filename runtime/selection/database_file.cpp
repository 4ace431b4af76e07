// The performance database as JSON. Users keep these files, so every version must stay readable.

#include "ir/fail.hpp"
#include "runtime/selection/database.hpp"
#include "runtime/system/files.hpp"

#include <nlohmann/json.hpp>

#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>

namespace kfuse::runtime {
namespace {

using Json = nlohmann::json;

constexpr std::string_view format_name = "kfuse performance database";
constexpr int format_version = 1;
constexpr std::size_t most_bytes = std::size_t{64} << 20;
constexpr int most_depth = 4;
constexpr std::size_t most_records = 1'000'000;
constexpr std::size_t most_fields = 64;  // Of the file itself, and of a record, lists' items too.
constexpr std::size_t most_devices = 1024;

/// The message is cut short, since it may quote the file.
template <class... Args>
[[noreturn]] void refuse_file(fmt::format_string<Args...> format, Args&&... args) {
  std::string message;
  fmt::format_to_n(std::back_inserter(message), 300, format, std::forward<Args>(args)...);
  throw Error(ErrorCode::invalid_argument, message);
}

/// An object's fields, each of which must be asked for.
class Fields {
 public:
  Fields(const Json& object, std::string where) : object_(object), where_(std::move(where)) {
    if (!object.is_object())
      refuse_file("{} must be an object, not of type {}", where_, object.type_name());
  }

  [[nodiscard]] bool has(const char* key) const { return object_.contains(key); }
  std::string text(const char* key) { return get(key, "text", &Json::is_string); }
  const Json& list(const char* key) { return get(key, "a list", &Json::is_array); }
  double number(const char* key) { return positive(get(key, "a number", &Json::is_number), key); }

  std::int64_t count(const char* key) {
    const Json& value = get(key, "a whole number", &Json::is_number);
    // Some writers have only one kind of number, and give 1.0.
    const double real = value;
    const bool fits = value.is_number_float()
                          ? real >= 0 && real <= 0x1p53 && real == std::trunc(real)
                          : value.get<std::int64_t>() >= 0;
    if (!fits) reject(key, "a whole number that fits int64");
    return value;
  }

  [[nodiscard]] double positive(const Json& value, const char* key, bool or_zero = false) const {
    if (!value.is_number() || value < 0 || (value == 0 && !or_zero)) reject(key, "positive");
    return value;
  }

  [[noreturn]] void reject(const char* key, std::string_view wanted) const {
    refuse_file("\"{}\" of {} must be {}", key, where_, wanted);
  }

  void finish() const {
    for (const auto& item : object_.items()) {
      if (std::ranges::count(asked_, item.key()) == 0)
        refuse_file("{} has an unknown key \"{}\"", where_, item.key());
    }
  }

 private:
  const Json& get(const char* key, std::string_view wanted,
                  bool (Json::*is_right)() const noexcept) {
    if (!has(key)) refuse_file("{} has no \"{}\"", where_, key);
    if (!(object_[key].*is_right)()) reject(key, wanted);
    asked_.emplace_back(key);
    return object_[key];
  }

  const Json& object_;
  std::string where_;
  std::vector<std::string_view> asked_;
};

DeviceScore read_score(Fields fields) {
  DeviceScore score{fields.text("device"), fields.number("launch_seconds"),
                    fields.number("gb_per_second"), fields.number("gflop_per_second")};
  if (fields.has("copy_seconds") || fields.has("copy_gb_per_second")) {
    score.copy_seconds = fields.number("copy_seconds");
    score.copy_gb_per_second = fields.number("copy_gb_per_second");
  }
  fields.finish();
  return score;
}

/// Returns its device.
std::string read_entry(Fields fields, Database::Contents& contents) {
  // As text, because many readers of JSON keep only 53 bits of a number.
  const std::string digits = fields.text("kernel_id");
  std::uint64_t id = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), id, 16);
  if (error != std::errc{} || end != digits.data() + digits.size())
    fields.reject("kernel_id", "up to 16 hexadecimal digits");
  Database::Runs runs{fields.text("device"), fields.count("runs"), fields.count("bytes")};
  for (const Json& each : fields.list("seconds_per_byte"))
    runs.seconds_per_byte.push_back(fields.positive(each, "seconds_per_byte", true));
  if (runs.seconds_per_byte.empty() || runs.seconds_per_byte.size() > Database::recent_runs)
    fields.reject("seconds_per_byte", fmt::format("1 to {} numbers", Database::recent_runs));
  if (runs.count == 0) fields.reject("runs", "positive");
  if (runs.bytes == 0) fields.reject("bytes", "positive");
  Database::Kernel& kernel = contents.kernels[Database::key_of(id, runs.bytes)];
  if (std::ranges::count(kernel.runs, runs.device, &Database::Runs::device) > 0)
    fields.reject("device", "another than that of an earlier entry for the kernel and size");
  kernel.name = fields.text("name");
  kernel.runs.push_back(std::move(runs));
  fields.finish();
  if (contents.kernels.size() > Database::most_kernels)
    refuse_file("it has over {} kernels and sizes", Database::most_kernels);
  return kernel.runs.back().device;
}

using ParseEvent = Json::parse_event_t;

/// `keeps` is asked about each key and value, and before and after each object and list.
Json parse(std::string_view text, const Json::parser_callback_t& keeps) {
  try {
    return Json::parse(text, keeps, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    refuse_file("not valid JSON: {}", error.what());
  }
}

bool starts_a_value(ParseEvent event) {
  return event == ParseEvent::value || event == ParseEvent::object_start ||
         event == ParseEvent::array_start;
}

/// The file's own fields, with nothing in its lists.
Json read_outline(std::string_view text) {
  std::size_t fields = 0;
  std::size_t records = 0;
  return parse(text, [&](int depth, ParseEvent event, const Json&) {
    if (depth > most_depth) refuse_file("it is nested more than {} deep", most_depth);
    if (depth == 0 && event == ParseEvent::array_start)
      refuse_file("the file must be an object, not of type array");
    if (depth == 1 && event == ParseEvent::key && ++fields > most_fields)
      refuse_file("it has over {} keys", most_fields);
    if (depth == 2 && starts_a_value(event) && ++records > most_records)
      refuse_file("it has over {} objects", most_records);
    return depth < 2;
  });
}

/// Only one record is held as JSON at a time, which takes many times the room of its text.
Database::Contents read_records(std::string_view text) {
  Database::Contents contents;
  std::set<std::string> devices;
  bool in_scores = false;
  std::size_t number = 0;
  std::size_t fields = 0;
  const auto where = [&] { return fmt::format("{} {}", in_scores ? "score" : "entry", number); };
  std::ignore = parse(text, [&](int depth, ParseEvent event, const Json& parsed) {
    if (depth == 1 && event == ParseEvent::key) {
      in_scores = parsed == "scores";
      number = 0;
    }
    if (depth > 2 && starts_a_value(event) && ++fields > most_fields)
      refuse_file("{} has over {} values", where(), most_fields);
    if (depth != 2) return true;
    if (starts_a_value(event)) {
      ++number;
      fields = 0;
      if (event != ParseEvent::value) return true;
    }
    if (in_scores) {
      const DeviceScore score = read_score({parsed, where()});
      contents.scores[score.device] = score;
      devices.insert(score.device);
    } else {
      devices.insert(read_entry({parsed, where()}, contents));
    }
    if (devices.size() > most_devices) refuse_file("it has over {} devices", most_devices);
    return false;
  });
  return contents;
}

}  // namespace

std::string format_database(const Database::Contents& contents) {
  Json scores = Json::array();
  for (const auto& [device, score] : contents.scores) {
    Json& each = scores.emplace_back(Json{{"device", device},
                                          {"launch_seconds", score.launch_seconds},
                                          {"gb_per_second", score.gb_per_second},
                                          {"gflop_per_second", score.gflop_per_second}});
    if (score.copy_seconds) each["copy_seconds"] = *score.copy_seconds;
    if (score.copy_gb_per_second) each["copy_gb_per_second"] = *score.copy_gb_per_second;
  }
  Json entries = Json::array();
  for (const auto& [key, kernel] : contents.kernels) {
    for (const Database::Runs& runs : kernel.runs) {
      entries.push_back({{"device", runs.device},
                         {"name", kernel.name},
                         {"kernel_id", fmt::format("{:016x}", key.kernel_id)},
                         {"runs", runs.count},
                         {"bytes", runs.bytes},
                         {"seconds_per_byte", runs.seconds_per_byte}});
    }
  }
  const Json all = {{"format", format_name},
                    {"version", format_version},
                    {"scores", scores},
                    {"entries", entries}};
  return all.dump(1, ' ', false, Json::error_handler_t::replace) + '\n';
}

Database::Contents parse_database(std::string_view json) {
  if (json.size() > most_bytes) refuse_file("it is over {} MiB", most_bytes >> 20);
  const Json outline = read_outline(json);
  Fields fields(outline, "the file");
  if (fields.text("format") != format_name) refuse_file("it is no {}", format_name);
  if (const std::int64_t version = fields.count("version"); version != format_version)
    refuse_file("its version is {}, and this release reads version {}", version, format_version);
  fields.list("scores");
  fields.list("entries");
  fields.finish();
  return read_records(json);
}

Database::Contents load_database(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::string piece(std::size_t{1} << 16, '\0');
  while (file && text.size() <= most_bytes) {
    file.read(piece.data(), std::ssize(piece));
    text.append(piece, 0, static_cast<std::size_t>(file.gcount()));
  }
  if (!file && !file.eof())
    ir::fail(ErrorCode::io_failed, "load: cannot read {}: {}", path, std::strerror(errno));
  try {
    return parse_database(text);
  } catch (const Error& error) {
    ir::fail(ErrorCode::invalid_argument, "load: {}: {}", path, error.what());
  }
}

void save_database(const Database::Contents& contents, const std::string& path) {
  const std::string text = format_database(contents);
  write_whole_file("save", path, std::array{std::string_view(text)});
}

}  // namespace kfuse::runtime

#include "runtime/ship/container.hpp"

#include "ir/fail.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <cstring>

namespace kfuse::runtime {
namespace {

using nlohmann::json;

constexpr std::string_view container_version = "1";
constexpr std::size_t length_bytes = sizeof(std::uint64_t);
constexpr const char* metadata_key = "__metadata__";

template <class... Args>
[[noreturn]] void refuse_file(fmt::format_string<Args...> format, Args&&... args) {
  ir::fail(ErrorCode::invalid_argument, format, std::forward<Args>(args)...);
}

std::string_view find_index(std::string_view file) {
  if (file.starts_with("version https://git-lfs"))
    refuse_file("is only Git's pointer to a file. Fetch that with Git LFS.");
  if (file.size() <= length_bytes) refuse_file("is cut short: it has only {} bytes", file.size());
  if (file[length_bytes] != '{') refuse_file("is no kfuse program, or its start is damaged");
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), length_bytes);
  if (length > Container::most_index_bytes) {
    refuse_file("is damaged, or too large: it claims an index of {} bytes, and the limit is {}",
                length, Container::most_index_bytes);
  }
  if (length > file.size() - length_bytes) {
    refuse_file("is cut short: it has {} bytes, and its index alone needs {}", file.size(),
                length + length_bytes);
  }
  return file.substr(length_bytes, length);
}

void check_version(const json& index) {
  const auto metadata = index.find(metadata_key);
  if (metadata == index.end() || !metadata->contains("kfuse"))
    refuse_file("has tensors, but no kfuse program. Make one with save or export.");
  const auto version = metadata->at("kfuse").get<std::string>();
  if (version == container_version) return;
  refuse_file("has version {:.20} of the format, and this kfuse reads version {}. Upgrade kfuse.",
              version, container_version);
}

}  // namespace

std::string checksum_of(std::string_view bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

bool is_shallow(std::string_view text) {
  constexpr int deepest = 8;
  bool is_quoted = false;
  for (std::int64_t i = 0, depth = 0; i < std::ssize(text); ++i) {
    const char each = text[static_cast<std::size_t>(i)];
    is_quoted ^= each == '"';
    if (is_quoted) i += each == '\\' ? 1 : 0;
    if (!is_quoted) depth += each == '[' || each == '{' ? 1 : each == ']' || each == '}' ? -1 : 0;
    if (depth > deepest) return false;
  }
  return true;
}

Container Container::read(std::string_view file, bool checks_weights) try {
  const std::string_view text = find_index(file);
  const std::string_view data = file.substr(length_bytes + text.size());
  json index = is_shallow(text) ? json::parse(text, nullptr, /*allow_exceptions=*/false) : json();
  if (!index.is_object()) refuse_file("is damaged: its index is no proper JSON");
  check_version(index);
  Container made{index[metadata_key].get<decltype(metadata)>()};
  index[metadata_key].erase("checksum");
  if (made.metadata["checksum"] != checksum_of(index.dump()))
    refuse_file("is damaged: its index does not match its checksum");
  index.erase(metadata_key);

  std::uint64_t used = 0;
  for (const json& entry : index)
    used = std::max(used, entry.at("data_offsets").at(1).get<std::uint64_t>());
  if (used != data.size()) {
    refuse_file("is {}: its weights take {} bytes, and it has {}",
                used > data.size() ? "cut short" : "damaged", used, data.size());
  }
  for (const auto& item : index.items()) {
    const json& entry = item.value();
    const auto [begin, end] = entry.at("data_offsets").get<std::array<std::uint64_t, 2>>();
    if (begin > end) refuse_file("is damaged: a tensor ends before it begins");
    made.entries[item.key()] = {entry.at("dtype"), entry.at("shape"),
                                data.substr(begin, end - begin)};
  }
  if (checks_weights && made.metadata["weights_checksum"] != checksum_of(data))
    refuse_file("is damaged: its weights do not match their checksum");
  return made;
} catch (const json::exception& error) {
  refuse_file("is damaged: {}", error.what());
}

std::vector<std::string_view> Container::write(std::string& head) const {
  // The format allows no gaps, so those whose sizes keep the most alignment go first.
  std::vector<const decltype(entries)::value_type*> order;
  order.reserve(entries.size());
  for (const auto& each : entries) order.push_back(&each);
  std::ranges::sort(order, {}, [](const auto* each) {
    return std::pair(-std::countr_zero(each->second.bytes.size() | alignment),
                     std::string_view(each->first));
  });
  json index = {{metadata_key, metadata}};
  std::vector<std::string_view> parts(1);
  XXH3_state_t hash;
  XXH3_64bits_reset(&hash);
  for (std::size_t offset = 0; const auto* each : order) {
    const Entry& entry = each->second;
    const std::size_t begin = std::exchange(offset, offset + entry.bytes.size());
    index[each->first] = {
        {"dtype", entry.dtype}, {"shape", entry.shape}, {"data_offsets", {begin, offset}}};
    parts.push_back(entry.bytes);
    XXH3_64bits_update(&hash, entry.bytes.data(), entry.bytes.size());
  }
  index[metadata_key]["kfuse"] = container_version;
  index[metadata_key]["weights_checksum"] = fmt::format("{:016x}", XXH3_64bits_digest(&hash));
  index[metadata_key].erase("checksum");
  index[metadata_key]["checksum"] = checksum_of(index.dump());

  head = std::string(length_bytes, ' ') + index.dump();
  head.append(-head.size() % alignment, ' ');
  const std::uint64_t length = head.size() - length_bytes;
  if (length > most_index_bytes) {
    refuse_file(
        "save: the program's ops and its index of weights take {} bytes, and the limit is {}",
        length, most_index_bytes);
  }
  std::memcpy(head.data(), &length, length_bytes);
  parts[0] = head;
  return parts;
}

}  // namespace kfuse::runtime

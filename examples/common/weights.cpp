#include "examples/common/weights.hpp"

#include "examples/common/files.hpp"

#include <fmt/format.h>

#include <cstring>

namespace example {
namespace {

using nlohmann::json;

// The file is this many bytes that give the length of a JSON index, the index, and then the data.
constexpr std::uint64_t prefix_bytes = 8;

}  // namespace

Weights::Weights(std::filesystem::path path) : path_(std::move(path)) {
  const MappedFile file(path_);
  const std::uint64_t bytes = file.bytes.size();
  if (bytes <= prefix_bytes)
    bad_file(path_, fmt::format("is truncated: it has only {} bytes", bytes));
  mapping_ = file.mapping;
  const char* index = mapping_.get() + prefix_bytes;
  if (*index != '{')
    bad_file(path_, "is not a safetensors file. If it came from Git, fetch it with Git LFS.");
  std::uint64_t index_bytes = 0;
  std::memcpy(&index_bytes, mapping_.get(), prefix_bytes);
  if (index_bytes > bytes - prefix_bytes) {
    bad_file(path_, fmt::format("is truncated, or not a safetensors file: it has {} bytes, and its "
                                "index alone claims {}",
                                bytes, index_bytes));
  }
  data_ = index + index_bytes;
  data_bytes_ = bytes - prefix_bytes - index_bytes;
  index_ = json::parse(index, data_, nullptr, /*allow_exceptions=*/false);
  if (!index_.is_object()) bad_file(path_, "is not a safetensors file: its index is not JSON");
  index_.erase("__metadata__");
  for (const auto& item : index_.items()) check_entry(item.key(), item.value());
}

void Weights::check_entry(const std::string& name, const json& entry) const {
  const json offsets = entry.is_object() ? entry.value("data_offsets", json()) : json();
  if (!offsets.is_array() || offsets.size() != 2 || !offsets[0].is_number_unsigned() ||
      !offsets[1].is_number_unsigned() ||
      offsets[0].get<std::uint64_t>() > offsets[1].get<std::uint64_t>()) {
    bad_file(path_, fmt::format("is not a safetensors file: {} has no valid data_offsets", name));
  }
  if (offsets[1].get<std::uint64_t>() > data_bytes_) {
    bad_file(path_, fmt::format("is truncated: {} ends at byte {} of the data, and there are {}",
                                name, offsets[1].dump(), data_bytes_));
  }
}

kfuse::Tensor Weights::get(const kfuse::Engine& engine, const std::string& name,
                           const kfuse::Shape& shape) const {
  const auto entry = index_.find(name);
  if (entry == index_.end())
    bad_file(path_, fmt::format("is not this model: it has no tensor {}", name));
  if (entry->value("shape", json()) != json(std::vector(shape.begin(), shape.end()))) {
    bad_file(path_, fmt::format("does not match config.json: {} has shape {}, not {}", name,
                                entry->value("shape", json()).dump(), to_string(shape)));
  }
  const json type = entry->value("dtype", json());
  if (type != "F32" && type != "F16" && type != "BF16") {
    bad_file(path_, fmt::format("holds {} as {}, not as F32, F16 or BF16", name, type.dump()));
  }
  const kfuse::DType dtype = type == "F32"   ? kfuse::DType::float32
                             : type == "F16" ? kfuse::DType::float16
                                             : kfuse::DType::bfloat16;
  const auto begin = entry->at("data_offsets")[0].get<std::uint64_t>();
  std::uint64_t bytes = size_of(dtype);
  for (const std::int64_t extent : shape) bytes *= static_cast<std::uint64_t>(extent);
  if (entry->at("data_offsets")[1].get<std::uint64_t>() - begin != bytes) {
    bad_file(path_, fmt::format("is damaged: {} does not have the {} bytes that its shape needs",
                                name, bytes));
  }
  // Borrowed floats must be aligned, which older files do not promise.
  const void* data = data_ + begin;
  const bool aligned = reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) == 0;
  return aligned ? engine.borrow(data, dtype, shape, {}, [keep = mapping_] {})
                 : engine.tensor(data, dtype, shape);
}

}  // namespace example

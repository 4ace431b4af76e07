#include "examples/chat/gguf.hpp"

#include <fmt/ranges.h>

#include <bit>
#include <cstring>

namespace chat {
namespace {

using kfuse::DType;
using nlohmann::json;

/// Reads the header, which is little-endian.
class Cursor {
 public:
  Cursor(const std::filesystem::path& path, std::string_view bytes) : path_(path), left_(bytes) {}

  [[nodiscard]] const char* place() const { return left_.data(); }

  std::string_view take(std::uint64_t count) {
    if (count > left_.size())
      example::bad_file(path_, "is truncated or damaged: its header runs past its end");
    return std::exchange(left_, left_.substr(count)).substr(0, count);
  }
  template <class T>
  T number() {
    T value{};
    const std::string_view bytes = take(sizeof value);
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }
  std::string text() { return std::string(take(number<std::uint64_t>())); }

  json value(std::uint32_t type, bool is_in_array = false) {
    constexpr std::uint64_t longest_array = 1 << 22;
    switch (type) {
      case 0: return number<std::uint8_t>();
      case 1: return number<std::int8_t>();
      case 2: return number<std::uint16_t>();
      case 3: return number<std::int16_t>();
      case 4: return number<std::uint32_t>();
      case 5: return number<std::int32_t>();
      case 6: return number<float>();
      case 7: return number<std::uint8_t>() != 0;
      case 8: return text();
      case 10: return number<std::uint64_t>();
      case 11: return number<std::int64_t>();
      case 12: return number<double>();
      default: break;
    }
    if (type != 9 || is_in_array)
      example::bad_file(path_, fmt::format("is damaged: its header has a value of type {}", type));
    const auto element = number<std::uint32_t>();
    const auto count = number<std::uint64_t>();
    if (count > longest_array)
      example::bad_file(path_,
                        fmt::format("is damaged: its header has a list of {} values", count));
    json list = json::array();
    while (list.size() < count) list.push_back(value(element, true));
    return list;
  }

 private:
  const std::filesystem::path& path_;
  std::string_view left_;
};

/// A row of a matrix is a run of blocks. Each field of theirs is a tensor of [rows, blocks, count].
struct Format {
  struct Field {
    DType dtype;
    std::int64_t offset;
    std::int64_t count;
  };

  std::uint32_t type;
  const char* name;
  std::int64_t elements;
  std::int64_t bytes;
  std::vector<Field> fields;
  Tensor (*unpack)(const Tensors& fields);
};

Tensor as_it_is(const Tensors& fields) { return fields[0]; }
Tensor q8_0(const Tensors& fields) { return kfuse::dequantize({fields[1], fields[0]}); }
Tensor q4_0(const Tensors& fields) {
  return kfuse::dequantize({fields[1], fields[0], std::nullopt, 4, kfuse::Packing::halves});
}

/// Its steps are from 0 to 15.
Tensor q4_1(const Tensors& fields) {
  const Tensor scales = astype(fields[0], DType::float32);
  return kfuse::dequantize({fields[2], scales, 8 * scales + fields[1], 4, kfuse::Packing::halves});
}

/// A Q4_0 file mostly has its output layer in this. Each half of a block has four runs of 32, whose
/// low four bits and high two lie apart, and each 16 numbers have a scale.
Tensor q6_k(const Tensors& fields) {
  const kfuse::Engine engine = fields[0].engine();
  const auto shaped = [&](std::size_t i, std::int64_t nibbles, std::int64_t runs,
                          std::int64_t last) {
    const kfuse::Shape shape = fields[i].shape();
    return reshape(fields[i], {shape.extent(0), shape.extent(1), 2, nibbles, runs, 2, last});
  };
  const auto shifts = [&](std::int64_t step, std::int64_t runs) {
    return reshape(engine.arange(0, 8, step, DType::uint8), {2, runs, 1, 1});
  };
  const Tensor low = bitwise_right_shift(shaped(0, 1, 2, 16), shifts(4, 1)) & 15;
  const Tensor high = bitwise_right_shift(shaped(1, 1, 1, 16), shifts(2, 2)) & 3;
  const Tensor steps = astype(low | bitwise_left_shift(high, 4), DType::int8) - 32;
  const Tensor scale = reshape(fields[3], {fields[3].shape().extent(0), -1, 1, 1, 1, 1, 1});
  return astype(steps, DType::float32) * (astype(scale, DType::float32) * shaped(2, 2, 2, 1));
}

const std::vector<Format>& formats() {
  using enum DType;
  static const std::vector<Format> all = {
      {0, "F32", 1, 4, {{float32, 0, 1}}, as_it_is},
      {1, "F16", 1, 2, {{float16, 0, 1}}, as_it_is},
      {30, "BF16", 1, 2, {{bfloat16, 0, 1}}, as_it_is},
      {8, "Q8_0", 32, 34, {{float16, 0, 1}, {int8, 2, 32}}, q8_0},
      {2, "Q4_0", 32, 18, {{float16, 0, 1}, {uint8, 2, 16}}, q4_0},
      {3, "Q4_1", 32, 20, {{float16, 0, 1}, {float16, 2, 1}, {uint8, 4, 16}}, q4_1},
      {14,
       "Q6_K",
       256,
       210,
       {{uint8, 0, 128}, {uint8, 128, 64}, {int8, 192, 16}, {float16, 208, 1}},
       q6_k}};
  return all;
}

}  // namespace

Gguf::Gguf(const std::filesystem::path& path) : config{path, json::object()}, file_(path) {
  constexpr std::uint32_t most_axes = 4;
  if (!file_.bytes.starts_with("GGUF")) {
    example::bad_file(path,
                      "is not a GGUF file. Give one, or the folder of a safetensors model. "
                      "If it came from Git, fetch it with Git LFS.");
  }
  Cursor cursor(path, file_.bytes.substr(4));
  if (const auto version = cursor.number<std::uint32_t>(); version != 2 && version != 3)
    example::bad_file(
        path, fmt::format("is of GGUF version {}, and this program reads 2 and 3", version));
  const auto tensors = cursor.number<std::uint64_t>();
  for (auto left = cursor.number<std::uint64_t>(); left > 0; --left) {
    const std::string key = cursor.text();
    config.values[key] = cursor.value(cursor.number<std::uint32_t>());
  }
  for (std::uint64_t i = 0; i < tensors; ++i) {
    Entry& entry = entries_[cursor.text()];
    const auto axes = cursor.number<std::uint32_t>();
    if (axes > most_axes)
      example::bad_file(path, fmt::format("is damaged: a tensor has {} axes", axes));
    entry.shape.resize(axes);
    for (std::uint64_t& extent : entry.shape | std::views::reverse)
      extent = cursor.number<std::uint64_t>();
    entry.type = cursor.number<std::uint32_t>();
    entry.offset = cursor.number<std::uint64_t>();
  }
  const auto alignment = static_cast<std::uint64_t>(config.size("general.alignment", 32));
  const auto header = static_cast<std::uint64_t>(cursor.place() - file_.bytes.data());
  data_start_ = (header + alignment - 1) / alignment * alignment;
}

Matrix Gguf::get(const kfuse::Engine& engine, const std::string& name,
                 const kfuse::Shape& shape) const {
  const auto refuse = [&](const std::string& problem) { example::bad_file(config.path, problem); };
  if (!has(name)) refuse("is not this model: it has no tensor " + name);
  const Entry& entry = entries_.at(name);
  if (!std::ranges::equal(entry.shape, shape, [](auto a, auto b) { return std::cmp_equal(a, b); }))
    refuse(fmt::format("is damaged: {} has shape {}, not {}", name, entry.shape, to_string(shape)));
  const auto format = std::ranges::find(formats(), entry.type, &Format::type);
  if (format == formats().end()) {
    refuse(fmt::format(
        "holds {} as type {}. This program reads {}: try the model's Q8_0 or Q4_0 file.", name,
        entry.type, fmt::join(formats() | std::views::transform(&Format::name), ", ")));
  }
  const std::int64_t rows = shape.size() == 2 ? shape[0] : 1;
  const std::int64_t blocks = shape.back() / format->elements;
  const std::uint64_t room =
      file_.bytes.size() - std::min<std::uint64_t>(data_start_, file_.bytes.size());
  if (entry.offset > room ||
      std::cmp_greater(blocks * format->bytes,
                       (room - entry.offset) / static_cast<std::uint64_t>(rows)))
    refuse("is truncated: it ends before " + name + " does");
  if (shape.back() % format->elements != 0 || (data_start_ + entry.offset) % sizeof(float) != 0)
    refuse("is damaged: " + name + " is not in whole, aligned blocks");
  Matrix matrix{.parts = {}, .is_in_steps = format->unpack == q8_0 || format->unpack == q4_0};
  for (const Format::Field& field : format->fields) {
    const std::int64_t stride = format->bytes / static_cast<std::int64_t>(size_of(field.dtype));
    const void* data = file_.bytes.data() + data_start_ + entry.offset + field.offset;
    matrix.parts.push_back(engine.borrow(data, field.dtype, {rows, blocks, field.count},
                                         {blocks * stride, stride, 1}, [keep = file_.mapping] {}));
  }
  matrix.unpack = [unpack = format->unpack, columns = shape.back()](const Tensors& fields) {
    return reshape(unpack(fields), {-1, columns});
  };
  return matrix;
}

}  // namespace chat

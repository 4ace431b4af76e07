#include "tools/command/npy.hpp"

#include <fmt/format.h>

#include <cstring>
#include <fstream>
#include <regex>

namespace kfuse::command {
namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";
constexpr std::size_t longest_npy_header = 4096;
constexpr std::size_t npy_alignment = 64;
// In the order of DType.
constexpr std::array<std::string_view, 15> npy_codes = {
    "b1", "u1", "i4", "i8", "f2", "", "f4", "f8", "i1", "i2", "u2", "u4", "u8", "c8", "c16"};

[[noreturn]] void refuse_npy(const std::filesystem::path& path, std::string_view problem) {
  throw std::runtime_error(fmt::format("{} {}", path.string(), problem));
}

std::string read_header(std::istream& file, const std::filesystem::path& path) {
  std::string start(npy_magic.size() + 2, ' ');
  file.read(start.data(), std::ssize(start));
  if (start.starts_with("PK")) refuse_npy(path, "is an archive. Save each array with numpy.save.");
  if (!start.starts_with(npy_magic)) refuse_npy(path, "is no .npy file");
  std::uint32_t length = 0;
  file.read(reinterpret_cast<char*>(&length), start[npy_magic.size()] == 1 ? 2 : 4);
  std::string header(std::min<std::size_t>(length, longest_npy_header), ' ');
  if (length > longest_npy_header || !file.read(header.data(), length))
    refuse_npy(path, "is damaged or cut short, in its header");
  return header;
}

}  // namespace

Tensor read_npy(const Engine& engine, const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse_npy(path, "cannot be read: " + std::generic_category().message(errno));
  const std::string header = read_header(file, path);
  const auto field = [&](const std::string& key, const char* pattern) {
    std::smatch found;
    if (!std::regex_search(header, found, std::regex(R"(['"])" + key + R"(['"]\s*:\s*)" + pattern)))
      refuse_npy(path, "has no plain " + key + " in its header");
    return found.str(1);
  };
  const std::string type = field("descr", R"(['"]([<>|=][^'"]+)['"])");
  const auto* code = std::ranges::find(npy_codes, type.substr(1));
  if (code == npy_codes.end()) refuse_npy(path, "holds " + type + ", which kfuse has no dtype for");
  const auto dtype = static_cast<DType>(code - npy_codes.begin());
  const bool is_fortran = field("fortran_order", "(True|False)") == "True";
  std::vector<std::int64_t> shape;
  auto bytes = static_cast<double>(size_of(dtype));
  std::istringstream extents(
      std::regex_replace(field("shape", R"(\(([\d\s,L]*)\))"), std::regex("[,L]"), " "));
  for (std::int64_t extent = 0; extents >> extent; bytes *= static_cast<double>(extent))
    shape.push_back(extent);
  if (shape.size() > max_rank) refuse_npy(path, "has more than 8 axes");

  std::string data = (std::ostringstream() << file.rdbuf()).str();
  if (static_cast<double>(data.size()) != bytes) {
    refuse_npy(path, fmt::format(
                         "is damaged or cut short: it has {} bytes of data, and its shape needs {}",
                         data.size(), bytes));
  }
  const auto unit = static_cast<std::ptrdiff_t>(size_of(dtype) / (type[1] == 'c' ? 2 : 1));
  for (auto each = data.begin(); type[0] == '>' && each != data.end(); each += unit)
    std::reverse(each, each + unit);
  if (!is_fortran) return engine.tensor(data.data(), dtype, shape);
  std::ranges::reverse(shape);
  Dims backwards;
  for (std::size_t axis = shape.size(); axis-- > 0;) backwards.push_back(axis);
  return permute_dims(engine.tensor(data.data(), dtype, shape), backwards).copy();
}

void write_npy(const Tensor& given, const std::filesystem::path& path) {
  const Tensor tensor = given.dtype() == DType::bfloat16 ? astype(given, DType::float32) : given;
  std::string extents;
  for (const std::int64_t extent : tensor.shape()) extents += fmt::format("{},", extent);
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}",
                                   npy_codes[static_cast<std::size_t>(tensor.dtype())], extents);
  header.append(-(npy_magic.size() + 5 + header.size()) % npy_alignment, ' ') += '\n';
  std::string data(static_cast<std::size_t>(tensor.size()) * size_of(tensor.dtype()), ' ');
  tensor.read(data.data(), data.size());
  std::ofstream file(path, std::ios::binary);
  file << npy_magic << '\1' << '\0' << static_cast<char>(header.size())
       << static_cast<char>(header.size() >> 8) << header << data << std::flush;
  if (!file) refuse_npy(path, "cannot be written: " + std::generic_category().message(errno));
}

}  // namespace kfuse::command

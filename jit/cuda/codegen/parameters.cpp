#include "jit/cuda/codegen/parameters.hpp"

#include "jit/cuda/codegen/expressions.hpp"
#include "jit/cuda/occupancy/residency.hpp"

#include <algorithm>
#include <bit>

namespace kfuse::jit::cuda {
namespace {

using ir::Op;

/// What turns a division of a number below 2^31 into a multiplication: the multiplier in the low
/// half, and the shift in the high one.
std::int64_t reciprocal_of(std::int64_t divisor) {
  const auto d = static_cast<std::uint64_t>(divisor);
  const auto shift = static_cast<std::uint64_t>(std::bit_width(d - 1));
  return static_cast<std::int64_t>(((((1ULL << shift) - d) << 32) / d + 1) | shift << 32);
}

}  // namespace

std::size_t partial_bytes(const ir::Kernel& kernel, const Schedule& schedule,
                          const Geometry& geometry) {
  const auto items = static_cast<std::size_t>(geometry.items);
  if (schedule.nest == Nest::sort) {
    // Two of each value with its position: a merge reads the one and writes the other.
    const bool is_wide = size_of(kernel[kernel.body.back().args[0]].dtype) == 8;
    return 2 * items * (is_wide ? 16 : 8);
  }
  if (!kernel.column_sums.empty()) {
    const std::int64_t rows = geometry.teams() + column_sum_slices;
    return 8 * kernel.column_sums.size() *
           static_cast<std::size_t>(rows * geometry.dimensions.back().extent);
  }
  if (!schedule.split) return 0;
  const std::int64_t reductions = std::max<std::int64_t>(
      std::ranges::count_if(kernel.body, ir::reduces, &ir::Instruction::op), 1);
  return 8 * partial_words(schedule) * items *
         static_cast<std::size_t>(reductions * schedule.item_width() * geometry.splits);
}

// The two functions list the same fields in the same order. A field that is narrower than its word
// is the word's low bytes, which come first.

std::string declare_parameters(const ir::Kernel& kernel, const Schedule& schedule) {
  std::string text = "  Fault* fault;\n  i64* partials;\n  WarpSpan* spans;\n";
  const auto field = [&](std::string_view type, const std::string& name) {
    text += fmt::format("  alignas(8) {} {};\n", type, name);
  };
  for (const char* name : {"phase", "work", "items", "chunks", "groups", "splits", "split_chunks"})
    field("index_t", name);
  if (!kernel.column_sums.empty()) {
    for (const char* name : {"teams", "turns"}) field("index_t", name);
  }
  for (const char* name : {"members", "shift"}) field("u32", name);
  for (std::size_t d = 0; d < schedule.rank(); ++d) {
    field("index_t", fmt::format("extent{}", d));
    field("index_t", fmt::format("steps{}", d));
    if (schedule.peeled) field("index_t", fmt::format("lead{}", d));
    field("Reciprocal", fmt::format("reciprocal{}", d));
  }
  for (std::size_t slot = 0; slot < kernel.param_count; ++slot)
    field("i64", fmt::format("param{}", slot));
  for (std::size_t i = 0; i < kernel.accesses.size(); ++i) {
    const ir::Access& access = kernel.accesses[i];
    field(access.op == Op::index ? "i64" : fmt::format("{}*", memory_type(access.dtype)),
          fmt::format("base{}", i));
    for (std::size_t d = 0; d < schedule.rank(); ++d)
      field("index_t", fmt::format("stride{}_{}", i, d));
  }
  return text;
}

void fill_parameters(const ir::Kernel& kernel, const ir::Arguments& arguments,
                     const Schedule& schedule, const Geometry& geometry,
                     std::vector<std::int64_t>& words) {
  const auto add = [&](std::initializer_list<std::int64_t> more) {
    words.insert(words.end(), more);
  };
  words.assign(word::count, 0);
  add({geometry.items, geometry.chunks, geometry.groups(), geometry.splits,
       ceil_div(geometry.chunks, geometry.splits)});
  if (!kernel.column_sums.empty()) add({geometry.teams(), geometry.turns});
  const int interleaved = schedule.team == Team::warp ? geometry.members : geometry.items_per_block;
  add({geometry.members, std::countr_zero(static_cast<unsigned>(interleaved))});
  for (const Geometry::Dimension& dimension : geometry.dimensions) {
    add({dimension.extent, dimension.steps});
    if (schedule.peeled) add({dimension.lead});
    add({schedule.wide ? 0 : reciprocal_of(dimension.steps)});
  }
  words.insert(words.end(), arguments.params.begin(), arguments.params.end());
  for (std::size_t i = 0; i < kernel.accesses.size(); ++i) {
    words.push_back(arguments.maps[i].base);
    for (const Geometry::Dimension& dimension : geometry.dimensions)
      words.push_back(stride_of(kernel, arguments, i, dimension));
  }
}

}  // namespace kfuse::jit::cuda

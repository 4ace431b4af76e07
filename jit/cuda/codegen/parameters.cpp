#include "jit/cuda/codegen/parameters.hpp"

#include "jit/cuda/codegen/expressions.hpp"

#include <algorithm>
#include <bit>

namespace kfuse::jit::cuda {
namespace {

using ir::Op;

// Longer arguments are said to slow a launch. CUDA allows twice this.
constexpr std::size_t most_table_words = 2048;

/// What turns a division of a number below 2^31 into a multiplication: the multiplier in the low
/// half, and the shift in the high one.
std::int64_t reciprocal_of(std::int64_t divisor) {
  const auto d = static_cast<std::uint64_t>(divisor);
  const auto shift = static_cast<std::uint64_t>(std::bit_width(d - 1));
  return static_cast<std::int64_t>(((((1ULL << shift) - d) << 32) / d + 1) | shift << 32);
}

/// Calls `field(type, name, value)` for each count that follows the first words.
void for_each_count(const ir::Kernel& kernel, const Schedule& schedule, const Geometry& geometry,
                    const auto& field) {
  const int interleaved = schedule.team == Team::warp ? geometry.members : geometry.items_per_block;
  field("index_t", "items", geometry.items);
  if (schedule.nest == Nest::pointwise) return;
  field("index_t", "chunks", geometry.chunks);
  field("index_t", "groups", geometry.groups());
  field("index_t", "splits", geometry.splits);
  field("index_t", "split_chunks", ceil_div(geometry.chunks, geometry.splits));
  field("u32", "members", geometry.members);
  field("u32", "shift", std::countr_zero(static_cast<unsigned>(interleaved)));
  if (!kernel.column_sums.empty()) {
    field("index_t", "teams", geometry.teams());
    field("index_t", "turns", geometry.turns);
    field("index_t", "slices", geometry.slices());
  }
  if (schedule.nest != Nest::sort) return;
  field("index_t", "columns", geometry.sort.columns);
  field("u32", "count", geometry.sort.count);
  field("u32", "row_bits", geometry.sort.row_bits);
  field("u32", "sweeps", geometry.sort.sweeps);
}

}  // namespace

std::size_t key_bytes(const ir::Kernel& kernel) {
  return kernel.has_scatter || size_of(kernel[kernel.body.back().args[0]].dtype) == 8 ? 8 : 4;
}

std::size_t partial_bytes(const ir::Kernel& kernel, const Schedule& schedule,
                          const Geometry& geometry) {
  if (schedule.nest == Nest::sort) {
    // Keys with their positions. A merge reads one set and writes the other.
    const std::int64_t sets = std::min<std::int64_t>(std::ssize(geometry.phases) - 1, 2);
    return 2 * key_bytes(kernel) *
           static_cast<std::size_t>(sets * geometry.items * geometry.chunks);
  }
  if (!kernel.column_sums.empty()) {
    const std::int64_t rows = geometry.teams() + geometry.slices();
    return 8 * kernel.column_sums.size() *
           static_cast<std::size_t>(rows * geometry.dimensions.back().extent);
  }
  if (!schedule.split) return 0;
  const std::int64_t rows = kernel.is_ordered ? 2 * geometry.splits + 1 : geometry.splits;
  return 8 * partial_words(kernel, schedule) *
         static_cast<std::size_t>(std::ranges::count_if(kernel.body, has_partials) *
                                  schedule.item_width() * geometry.items * rows);
}

std::size_t twins_in_a_launch(std::size_t words_each) {
  return std::max<std::size_t>(most_table_words / (words_each + 1), 1);
}

// The two functions list the same fields in the same order. A field that is narrower than its word
// is the word's low bytes, which come first.

std::string declare_parameters(const ir::Kernel& kernel, const Schedule& schedule) {
  std::string text = "struct Parameters {\n";
  std::size_t words = 0;
  const auto field = [&](std::string_view type, std::string_view name, std::int64_t = 0) {
    text += fmt::format("  alignas(8) {} {};\n", type, name);
    ++words;
  };
  field("Fault*", "fault");
  field("i64*", "partials");
  field("WarpSpan*", "spans");
  field("index_t", "phase");
  field("index_t", "work");
  for_each_count(kernel, schedule, {}, field);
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
  text += "};\n";
  if (!schedule.has_twins) return text;
  return text + fmt::format("struct Twins {{ u64 ends[{0}]; Parameters each[{0}]; }};\n",
                            twins_in_a_launch(words));
}

void fill_parameters(const ir::Kernel& kernel, const ir::Arguments& arguments,
                     const Schedule& schedule, const Geometry& geometry,
                     std::vector<std::int64_t>& words) {
  const auto add = [&](std::initializer_list<std::int64_t> more) {
    words.insert(words.end(), more);
  };
  words.assign(word::count, 0);
  for_each_count(kernel, schedule, geometry,
                 [&](const char*, const char*, std::int64_t value) { words.push_back(value); });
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

#include "jit/cpu/product/groups.hpp"

#include "ir/graph.hpp"
#include "ir/sweeps.hpp"
#include "ir/types.hpp"

#include <numeric>
#include <utility>

namespace kfuse::jit::cpu {
namespace {

constexpr std::int64_t most_group_size = 256;
constexpr std::int64_t most_group_code = 4096;  // In instructions.
constexpr std::int64_t cut_run_length = 32;
constexpr std::int64_t narrowest_vector = 4;
constexpr std::int64_t largest_constant = 256;  // Each value is code of its own.
constexpr std::int64_t shortest_block = 16;     // Less would be mostly scaling.

std::int64_t unit_for(const ir::Access& access) {
  return access.op == ir::Op::index ? 1 : static_cast<std::int64_t>(size_of(access.dtype));
}

/// The reduced dimension along which a factor loads integers that differ along `side`, if it does.
std::pair<std::size_t, const ir::IndexMap*> find_run(const ir::Piece& factor,
                                                     const ir::Arguments& arguments,
                                                     const ir::Axis& side) {
  std::pair<std::size_t, const ir::IndexMap*> found(no_dimension, nullptr);
  std::int64_t most = 0;
  for (std::size_t i = 0; i < factor.sources.size(); ++i) {
    const ir::Access& access = factor.kernel.accesses[i];
    const ir::IndexMap& map = arguments.maps[factor.sources[i]];
    if (access.op != ir::Op::load || !ir::is_integer(access.dtype) || side.stride(map) == 0)
      continue;
    std::int64_t elements = 1;
    std::size_t run = no_dimension;
    for (std::size_t d = 0; d < arguments.domain.size(); ++d) {
      if (map.strides[d] != 0) elements *= arguments.domain[d].extent;
      if (arguments.domain[d].reduced && map.strides[d] == unit_for(access)) run = d;
    }
    if (elements > most) std::tie(most, found) = std::pair(elements, std::pair(run, &map));
  }
  return found;
}

/// An access's elements along the run may be up to `spacing` apart.
std::optional<Groups::Constants> constants_of(const ir::Piece& factor,
                                              const ir::Arguments& arguments, const Groups& groups,
                                              std::int64_t spacing) {
  if (factor.kernel.cost * groups.size() / groups.width > most_group_code) return std::nullopt;
  Groups::Constants constants;
  constants.params.resize(arguments.params.size());
  for (const ir::Instruction& each : factor.kernel.body) {
    if (each.op != ir::Op::param || !ir::is_integer(each.dtype)) continue;
    const std::int64_t value = arguments.params[each.slot];
    if (value >= -largest_constant && value <= largest_constant)
      constants.params[each.slot] = value;
  }
  for (std::size_t i = 0; i < factor.sources.size(); ++i) {
    const ir::Access& access = factor.kernel.accesses[i];
    const ir::IndexMap& map = arguments.maps[factor.sources[i]];
    const std::int64_t stride = constants.strides.emplace_back(map.strides[groups.run]);
    if (stride < 0 || stride > spacing * unit_for(access)) return std::nullopt;
    bool is_fixed = access.op == ir::Op::index && groups.stride(map) == 0;
    for (std::size_t d = 0; d < arguments.domain.size(); ++d)
      is_fixed &= arguments.domain[d].reduced || map.strides[d] == 0;
    constants.bases.push_back(is_fixed ? std::optional(map.base) : std::nullopt);
    std::vector<std::int64_t>& offsets = constants.offsets.emplace_back(1, 0);
    for (const std::size_t d : groups.folds) {
      for (const std::int64_t outer : std::exchange(offsets, {})) {
        for (std::int64_t fold = 0; fold < arguments.domain[d].extent; ++fold)
          offsets.push_back(outer + fold * map.strides[d]);
      }
    }
  }
  return constants;
}

/// The two sides of the multiplication that gives a factor, if one is a signed byte and the other
/// is the same all along a run. `folds` is lowered to as many as always share it.
bool find_steps(const ir::Piece& factor, Groups::Constants& constants, std::int64_t& folds) {
  const ir::Kernel& kernel = factor.kernel;
  const ir::Instruction& product = kernel[kernel.body.back().args[0]];
  const auto is_step = [&](ir::ValueId id) {
    return kernel[id].op == ir::Op::astype && kernel[kernel[id].args[0]].dtype == DType::int8;
  };
  if (product.op != ir::Op::multiply) return false;
  for (const std::size_t side : {0U, 1U}) {
    if (!is_step(product.args[side])) continue;
    constants.step = kernel[product.args[side]].args[0];
    constants.scale = product.args[1 - side];
    bool varies = false;
    std::int64_t shared = folds;
    for (const ir::ValueId id :
         ir::needed_for(kernel, {&constants.scale, 1}, ir::ValueSet(kernel))) {
      if (!kernel[id].has_access()) continue;
      varies |= constants.strides[kernel[id].slot] != 0;
      const std::vector<std::int64_t>& offsets = constants.offsets[kernel[id].slot];
      for (std::size_t fold = 1; fold < offsets.size(); ++fold) {
        if (offsets[fold] != offsets[fold - 1])
          shared = std::gcd(shared, static_cast<std::int64_t>(fold));
      }
    }
    if (varies) continue;
    folds = shared;
    return true;
  }
  return false;
}

std::optional<Groups> with_steps(Groups groups, const ir::Products& products,
                                 const ir::Arguments& arguments, const Target& target,
                                 const ir::ProductAxes& axes) {
  groups.dot = dot_for_bytes(target);
  if (groups.dot == Dot::none || groups.outer == no_dimension ||
      axes.lanes.extent <= Groups::most_unpacked_dots)
    return std::nullopt;
  std::int64_t folds = groups.fold_count;
  for (std::size_t i = 0; const ir::Piece& factor : products.factors) {
    // The lanes may have the folds innermost, as a row has against two numbers in a byte.
    std::optional constants = constants_of(factor, arguments, groups, groups.fold_count);
    if (!constants || !find_steps(factor, *constants, folds)) return std::nullopt;
    groups.factors[i++] = std::move(*constants);
  }
  groups.block = folds * groups.run_length;
  groups.width = static_cast<unsigned>(std::gcd(groups.run_length, register_bytes(target.isa)));
  return groups.block % shortest_block == 0 ? std::optional(std::move(groups)) : std::nullopt;
}

std::optional<Groups> groups_in_rows(const ir::Products& products, const ir::Arguments& arguments,
                                     const Target& target, const ir::ProductAxes& axes) {
  const auto first = std::ranges::find(axes.is_in_lanes, false) - axes.is_in_lanes.begin();
  const auto [run, map] =
      find_run(products.factors[static_cast<std::size_t>(first)], arguments, axes.rows);
  if (run == no_dimension) return std::nullopt;
  Groups groups{.run = run, .run_length = arguments.domain[run].extent, .count = 1};
  for (const std::size_t d : axes.depth.dimensions) {
    const std::int64_t widest =
        groups.outer == no_dimension ? 0 : std::abs(map->strides[groups.outer]);
    if (d != run && std::abs(map->strides[d]) > widest) groups.outer = d;
  }
  for (const std::size_t d : axes.depth.dimensions) {
    if (d == run || d == groups.outer) continue;
    groups.folds.push_back(d);
    groups.fold_count *= arguments.domain[d].extent;
  }
  if (groups.outer != no_dimension) {
    groups.count = arguments.domain[groups.outer].extent;
  } else if (groups.size() > most_group_size) {
    groups.run_length = std::gcd(groups.run_length, cut_run_length);
    groups.count = arguments.domain[run].extent / groups.run_length;
  }
  groups.width = static_cast<unsigned>(std::gcd(groups.run_length, std::int64_t{target.lanes}));
  if (groups.size() > most_group_size || groups.width < narrowest_vector) return std::nullopt;
  groups.factors.resize(products.factors.size());
  for (std::size_t i = 0; i < products.factors.size(); ++i) {
    if (axes.is_in_lanes[i]) continue;
    std::optional constants = constants_of(products.factors[i], arguments, groups, 1);
    if (!constants) return std::nullopt;
    groups.factors[i] = std::move(*constants);
  }
  return with_steps(groups, products, arguments, target, axes).value_or(groups);
}

}  // namespace

void Groups::append_key(std::string& key) const {
  std::vector<std::int64_t> numbers = {run_length, fold_count, width, block};
  for (const Constants& each : factors) {
    numbers.push_back(std::ssize(each.bases));
    for (const auto* list : {&each.params, &each.bases}) {
      for (const std::optional<std::int64_t>& value : *list)
        numbers.push_back(value.value_or(INT64_MIN));
    }
    numbers.insert(numbers.end(), each.strides.begin(), each.strides.end());
    for (const auto& offsets : each.offsets)
      numbers.insert(numbers.end(), offsets.begin(), offsets.end());
  }
  ir::append_bytes(key, numbers);
}

std::optional<Groups> find_groups(const ir::Products& products, const ir::Arguments& arguments,
                                  const Target& target, ir::ProductAxes& axes) {
  const auto masks = [](const ir::Piece& factor) {
    return std::ranges::count(factor.kernel.accesses, ir::Op::index, &ir::Access::op) > 0;
  };
  const bool is_simple =
      axes.depth.dimensions.size() < 2 && std::ranges::none_of(products.factors, masks);
  if (is_simple || products.dtype != DType::float32 || !products.may_contract) return std::nullopt;
  if (axes.depth.dimensions.empty()) return std::nullopt;
  if (axes.lanes.extent > axes.rows.extent) axes.swap_sides();
  std::optional groups = groups_in_rows(products, arguments, target, axes);
  if (!groups) {
    axes.swap_sides();
    groups = groups_in_rows(products, arguments, target, axes);
  }
  if (!groups) return std::nullopt;
  axes.depth.dimensions = groups->folds;
  if (groups->outer != no_dimension)
    axes.depth.dimensions.insert(axes.depth.dimensions.begin(), groups->outer);
  axes.depth.dimensions.push_back(groups->run);
  return groups;
}

}  // namespace kfuse::jit::cpu

#include "ir/products.hpp"

#include "ir/sweeps.hpp"

#include <algorithm>
#include <bit>

namespace kfuse::ir {
namespace {

/// What `roots` need. The values in `loaded` are read from buffers.
Piece cut_out(const Kernel& whole, std::span<const ValueId> roots,
              std::span<const ValueId> loaded) {
  Piece piece;
  Kernel& kernel = piece.kernel;
  kernel.param_count = whole.param_count;
  kernel.symbol = whole.symbol + (loaded.empty() ? "_factor" : "_epilogue");
  std::vector<ValueId> places(whole.body.size(), no_value);
  ValueSet given(whole);
  for (const ValueId id : loaded) {
    given.add(id);
    places[static_cast<std::size_t>(id)] = kernel.size();
    kernel.body.push_back({Op::load, whole[id].dtype});
  }
  for (const ValueId id : needed_for(whole, roots, given)) {
    Instruction copy = whole[id];
    for (ValueId& arg : copy.args)
      arg = arg == no_value ? arg : places[static_cast<std::size_t>(arg)];
    if (copy.has_access()) {
      piece.sources.push_back(copy.slot);
      kernel.accesses.push_back(whole.accesses[copy.slot]);
      kernel.accesses.back().per_row = false;
      copy.slot = static_cast<std::uint16_t>(kernel.accesses.size() - 1);
    }
    places[static_cast<std::size_t>(id)] = kernel.size();
    kernel.body.push_back(copy);
    kernel.cost += info(copy.op).cost;
  }
  for (Instruction& load : std::span(kernel.body).first(loaded.size())) {
    load.slot = static_cast<std::uint16_t>(kernel.accesses.size());
    kernel.accesses.push_back({Op::load, load.dtype});
  }
  return piece;
}

Piece factor_of(const Kernel& whole, ValueId value, DType dtype) {
  Piece piece = cut_out(whole, {&value, 1}, {});
  Kernel& kernel = piece.kernel;
  const auto slot = static_cast<std::uint16_t>(kernel.accesses.size());
  kernel.body.push_back({Op::store, dtype, slot, {kernel.size() - 1, no_value, no_value}});
  kernel.accesses.push_back({Op::store, dtype});
  summarise_passes(kernel);
  return piece;
}

/// Takes every `in_image` to be true and every `window_shift` to be zero, and gives the factor.
Piece unmasked(Kernel kernel, ValueId factor, DType dtype) {
  constexpr ValueId known = no_value - 1;  // True, or zero.
  std::vector<ValueId> values(kernel.body.size());
  for (ValueId id = 0; id <= factor; ++id) {
    Instruction& each = kernel.body[static_cast<std::size_t>(id)];
    for (ValueId& arg : each.args)
      arg = arg == no_value ? arg : values[static_cast<std::size_t>(arg)];
    ValueId& value = values[static_cast<std::size_t>(id)] = id;
    const bool has_known = std::ranges::count(each.args, known) > 0;
    if (each.op == Op::in_image || each.op == Op::window_shift) {
      value = known;
    } else if (each.op == Op::load) {
      std::ranges::replace(each.args, known, no_value);
      kernel.accesses[each.slot].plain = each.operands().empty();
    } else if (has_known) {
      // The rest are offsets and masks: a sum, a product, a conjunction or a choice.
      value = each.op == Op::multiply ? known : each.args[each.args[0] == known ? 1 : 0];
    }
  }
  return factor_of(kernel, values[static_cast<std::size_t>(factor)], dtype);
}

std::vector<Products::Window> windows_of(const Kernel& kernel) {
  std::vector<Products::Window> windows;
  for (const Instruction& each : kernel.body) {
    if (each.op != Op::in_image) continue;
    const Instruction& place = kernel[each.args[0]];
    windows.push_back({place.slot, kernel[each.args[1]].slot, std::nullopt});
    if (place.op == Op::index) continue;
    const Instruction& shift = kernel[place.args[1]];
    windows.back().place = kernel[shift.args[0]].slot;
    windows.back().divisor = kernel[shift.args[1]].slot;
  }
  return windows;
}

/// One bit for each parallel dimension.
std::uint32_t moves_along(const Piece& factor, const Arguments& arguments) {
  std::uint32_t set = 0;
  for (const std::size_t access : factor.sources) {
    for (std::size_t d = 0; d < arguments.domain.size(); ++d) {
      if (arguments.maps[access].strides[d] != 0 && !arguments.domain[d].reduced) set |= 1U << d;
    }
  }
  return set;
}

}  // namespace

void ProductAxes::sort(const Products& products, const Arguments& arguments) {
  is_in_lanes.assign(products.factors.size(), false);
  std::uint32_t of_rows = 0;
  std::uint32_t of_lanes = 0;
  const auto moves = [&](std::size_t i) { return moves_along(products.factors[i], arguments); };
  for (auto [left, right] : products.terms) {
    const auto shared = [&](std::size_t row_factor, std::size_t lane_factor) {
      return std::popcount((of_rows | moves(row_factor)) & (of_lanes | moves(lane_factor)));
    };
    if (shared(right, left) < shared(left, right)) std::swap(left, right);
    of_rows |= moves(left);
    of_lanes |= moves(right);
    is_in_lanes[left] = false;
    is_in_lanes[right] = true;
  }
  for (Axis* axis : {&batch, &rows, &lanes, &depth}) {
    axis->dimensions.clear();
    axis->extent = 1;
  }
  const bool are_apart = std::ranges::none_of(products.terms, [&](const auto& term) {
    return is_in_lanes[term.left] == is_in_lanes[term.right];
  });
  for (std::size_t d = 0; are_apart && d < arguments.domain.size(); ++d) {
    const bool in_rows = (of_rows >> d & 1) != 0;
    // What neither side moves along is a side's that has been broadcast.
    const bool in_lanes = (of_lanes >> d & 1) != 0 || (!in_rows && (of_lanes & ~of_rows) == 0);
    Axis& axis = arguments.domain[d].reduced ? depth : !in_lanes ? rows : in_rows ? batch : lanes;
    axis.dimensions.push_back(d);
    axis.extent *= arguments.domain[d].extent;
  }
}

bool is_sum_of_products(const Kernel& kernel) {
  if (!kernel.has_reduction || kernel.pass_count > 1 || kernel.is_ordered) return false;
  const Sweep pass = std::move(find_sweeps(kernel).passes[0]);
  const auto sums_a_product = [&](ValueId id) {
    const Instruction& sum = kernel[id];
    const Instruction& term = kernel[sum.args[0]];
    return sum.op == Op::sum && (term.op == Op::product_term || term.op == Op::multiply) &&
           term.dtype == sum.dtype && sum.dtype == kernel[pass.reductions[0]].dtype;
  };
  return pass.effects.empty() && !pass.reductions.empty() &&
         std::ranges::all_of(pass.reductions, sums_a_product);
}

Products split_products(const Kernel& kernel) {
  const Sweeps sweeps = find_sweeps(kernel);
  const std::vector<ValueId>& sums = sweeps.passes[0].reductions;
  Products products{.dtype = kernel[sums[0]].dtype};
  std::vector<ValueId> values;
  const auto factor = [&](ValueId value) {
    const auto place = static_cast<std::size_t>(std::ranges::find(values, value) - values.begin());
    if (place < values.size()) return place;
    values.push_back(value);
    products.factors.push_back(factor_of(kernel, value, products.dtype));
    return place;
  };
  for (const ValueId id : sums) {
    const Instruction& term = kernel[kernel[id].args[0]];
    products.may_contract &= term.op == Op::product_term;
    products.terms.push_back({factor(term.args[0]), factor(term.args[1])});
  }
  products.windows = windows_of(kernel);
  if (sums.size() == 1) {
    products.image = unmasked(kernel, values.front(), products.dtype);
    products.weights = unmasked(kernel, values.back(), products.dtype);
    products.has_terms_outside = std::ranges::count(products.factors.back().kernel.body,
                                                    Op::in_image, &Instruction::op) == 0;
  }
  products.epilogue = cut_out(kernel, sweeps.row_effects, sums);
  summarise_passes(products.epilogue.kernel);
  return products;
}

}  // namespace kfuse::ir

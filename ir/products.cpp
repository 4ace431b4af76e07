#include "ir/products.hpp"

#include "ir/sweeps.hpp"

#include <algorithm>

namespace kfuse::ir {
namespace {

/// What `roots` need. The values in `loaded` are read from buffers.
Piece cut_out(const Kernel& whole, std::span<const ValueId> roots,
              std::span<const ValueId> loaded) {
  Piece piece;
  Kernel& kernel = piece.kernel;
  kernel.param_count = whole.param_count;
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

}  // namespace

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
  products.epilogue = cut_out(kernel, sweeps.row_effects, sums);
  summarise_passes(products.epilogue.kernel);
  return products;
}

}  // namespace kfuse::ir

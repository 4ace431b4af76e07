#include "jit/cuda/product/few_rows.hpp"

#include "ir/sweeps.hpp"

namespace kfuse::jit::cuda {

Recipe::Launch unrolled_along(const ir::Axis& axis, const ir::Kernel& kernel,
                              const ir::Arguments& arguments) {
  const auto offset_of = [&](std::size_t access, std::int64_t position) {
    std::int64_t offset = 0;
    for (const std::size_t d : axis.dimensions | std::views::reverse) {
      const std::int64_t extent = arguments.domain[d].extent;
      offset +=
          std::exchange(position, position / extent) % extent * arguments.maps[access].strides[d];
    }
    return offset;
  };
  Recipe::Launch made{
      {.symbol = kernel.symbol + "_rows", .param_count = kernel.param_count, .has_reduction = true},
      {arguments.domain, {}, arguments.params, arguments.tuning}};
  std::vector<std::vector<ir::ValueId>> copies;  // One for each position, or one for all.
  const auto copies_of = [&](ir::ValueId id) -> auto& {
    return copies[static_cast<std::size_t>(id)];
  };
  for (const ir::Instruction& instruction : kernel.body) {
    const auto moves = [&](std::size_t d) {
      return instruction.has_access() && arguments.maps[instruction.slot].strides[d] != 0;
    };
    const bool varies = std::ranges::any_of(axis.dimensions, moves) ||
                        std::ranges::any_of(instruction.operands(), [&](ir::ValueId arg) {
                          return copies_of(arg).size() > 1;
                        });
    copies.emplace_back();
    for (std::int64_t position = 0; position < (varies ? axis.extent : 1); ++position) {
      ir::Instruction copy = instruction;
      for (ir::ValueId& arg : copy.args) {
        if (arg != ir::no_value)
          arg = copies_of(arg)[static_cast<std::size_t>(position) % copies_of(arg).size()];
      }
      if (copy.has_access()) {
        made.places.push_back({copy.slot, offset_of(copy.slot, position)});
        made.arguments.maps.push_back(arguments.maps[copy.slot]);
        made.kernel.accesses.push_back(kernel.accesses[copy.slot]);
        copy.slot = static_cast<std::uint16_t>(made.places.size() - 1);
      }
      copies.back().push_back(made.kernel.size());
      made.kernel.body.push_back(copy);
      made.kernel.cost += ir::info(copy.op).cost;
    }
  }
  for (const std::size_t d : axis.dimensions | std::views::reverse) made.arguments.drop(d);
  made.arguments.simplify(made.kernel);
  ir::summarise_passes(made.kernel);
  return made;
}

}  // namespace kfuse::jit::cuda

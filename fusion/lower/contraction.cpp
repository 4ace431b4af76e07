#include "fusion/lower/contraction.hpp"

#include "ir/sweeps.hpp"

namespace kfuse::fusion {

void contract(ir::Kernel& kernel) {
  using ir::Op;
  std::vector<int> uses(kernel.body.size());
  for (const ir::Instruction& instruction : kernel.body) {
    for (const ir::ValueId arg : instruction.operands()) ++uses[static_cast<std::size_t>(arg)];
  }
  for (ir::Instruction& sum : kernel.body) {
    if (sum.op == Op::sum) {
      const auto term = static_cast<std::size_t>(sum.args[0]);
      if (kernel.body[term].op == Op::multiply && kernel.body[term].dtype == sum.dtype &&
          uses[term] == 1)
        kernel.body[term].op = Op::product_term;
    }
    if (sum.op != Op::add && sum.op != Op::subtract) continue;
    if (sum.dtype != DType::float32 && sum.dtype != DType::float64) continue;
    for (std::size_t side = 0; side < 2; ++side) {
      const ir::Instruction& product = kernel[sum.args[side]];
      if (product.op != Op::multiply || product.dtype != sum.dtype ||
          uses[static_cast<std::size_t>(sum.args[side])] > 1)
        continue;
      sum.op = sum.op == Op::add ? Op::multiply_add
               : side == 0       ? Op::multiply_subtract
                                 : Op::subtract_product;
      sum.args = {product.args[0], product.args[1], sum.args[1 - side]};
      break;
    }
  }
  ir::summarise_passes(kernel);
}

}  // namespace kfuse::fusion

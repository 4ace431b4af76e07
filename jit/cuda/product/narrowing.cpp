#include "jit/cuda/product/narrowing.hpp"

#include "ir/sweeps.hpp"

#include <utility>

namespace kfuse::jit::cuda {

using ir::Op;

DType narrow_dtype(const ir::Kernel& factor) {
  const ir::Instruction& last = factor[factor.size() - 2];
  return last.op == Op::astype ? factor[last.args[0]].dtype : factor.body.back().dtype;
}

ir::Piece without_widening(ir::Piece factor) {
  ir::Kernel& kernel = factor.kernel;
  kernel.accesses.back().dtype = kernel.body.back().dtype = narrow_dtype(kernel);
  kernel.body.back().args[0] = kernel[kernel.size() - 2].args[0];
  kernel.body.erase(kernel.body.end() - 2);
  return factor;
}

std::optional<ir::Piece> with_narrow_sums(ir::Piece epilogue, std::size_t sums, DType dtype) {
  std::vector<ir::Instruction> body;
  std::vector<ir::ValueId> places;
  const auto is_sum = [&](ir::ValueId id) { return std::cmp_less(id, sums); };
  for (ir::Instruction each : epilogue.kernel.body) {
    if (std::ranges::any_of(each.operands(), is_sum)) {
      if (each.op != Op::astype || each.dtype != dtype) return std::nullopt;
      places.push_back(each.args[0]);
      continue;
    }
    if (body.size() < sums) epilogue.kernel.accesses[each.slot].dtype = each.dtype = dtype;
    for (ir::ValueId& arg : each.args)
      arg = arg == ir::no_value ? arg : places[static_cast<std::size_t>(arg)];
    places.push_back(static_cast<ir::ValueId>(body.size()));
    body.push_back(each);
  }
  epilogue.kernel.body = std::move(body);
  ir::summarise_passes(epilogue.kernel);
  return epilogue;
}

}  // namespace kfuse::jit::cuda

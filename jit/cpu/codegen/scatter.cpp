#include "jit/cpu/codegen/scatter.hpp"

#include "jit/cpu/codegen/dtypes.hpp"
#include "jit/cpu/codegen/elementwise.hpp"

namespace kfuse::jit::cpu {

void emit_scatter(const ir::Instruction& instruction, const Stream& stream, const Lanes& lanes,
                  Val value, Val offsets, Val guard) {
  Builder& builder = *value.builder;
  const DType dtype = instruction.dtype;
  const Kind kind = memory_kind(dtype);
  const std::int64_t size = Type{kind}.element_bytes();
  const auto changed = [&](const auto& load_old) {
    if (instruction.op == ir::Op::scatter) return to_memory(value, dtype);
    const Val old = from_memory(load_old(), dtype);
    return to_memory(emit_elementwise(ir::Op::add, dtype, old, value), dtype);
  };
  if (offsets.type.lanes == 0 && guard.type.lanes == 0 && stream.walk == Walk::contiguous) {
    const Stream row{stream.base + offsets * size, stream.stride, stream.walk};
    return builder.when(guard, [&] {
      const Val result = changed([&] { return emit_load(row, kind, lanes, {}, {}); });
      emit_store(row, result, lanes, StoreMode::plain);
    });
  }
  // Two lanes may name one element.
  const auto at = [&](Val x, unsigned i) { return x.type.lanes == 0 ? x : builder.extract(x, i); };
  Val start = stream.base + lanes.first * stream.stride;
  for (unsigned i = 0; i < lanes.width; ++i, start = start + stream.stride) {
    builder.when(lanes.count ? at(guard, i) & (lanes.count > i) : at(guard, i), [&] {
      const Val address = start + at(offsets, i) * size;
      const Val result =
          changed([&] { return builder.splat(builder.load({kind}, address), lanes.width); });
      builder.store(builder.extract(result, i), address);
    });
  }
}

}  // namespace kfuse::jit::cpu

// In the source, `carry7[e]` is scan 7's total so far, and `running7[u][e]` are its values.

#include "ir/types.hpp"
#include "jit/cuda/codegen/nests.hpp"

namespace kfuse::jit::cuda {

/// A float32's error would otherwise grow with the length.
std::string_view carried_type(const Body& body, ir::ValueId id) {
  const ir::Instruction& scan = body.kernel[id];
  if (!ir::is_float(scan.dtype)) return register_type(scan.dtype);
  const bool is_in_parts = body.schedule.reduces_lane() || body.schedule.split;
  return scan.op == ir::Op::running_prod && is_in_parts ? "kf::Scaled" : "double";
}

void write_scan(const Body& body, ir::ValueId id, const Chunks& chunks, Scope& scope) {
  Writer& out = body.out;
  const ir::Instruction& scan = body.kernel[id];
  const std::string op = reducer(scan.op, carried_type(body, id));
  const bool is_row = body.schedule.reduces_lane();
  out.line("{} running{}[{}][{}] = {{}};", register_type(scan.dtype), id, chunks.count,
           chunks.width);
  if (is_row)
    out.unrolled('e', chunks.width, [&] { out.line("running{}[0][e] = {}::identity();", id, op); });
  body.evaluate(std::span(scan.args).first(1), {}, scope, chunks, [&](const Scope& point) {
    const std::string& x = point[scan.args[0]];
    out.line("running{}[u][e] = {};", id,
             is_row ? x : fmt::format("carry{0}[e] = {1}::combine(carry{0}[e], {2})", id, op, x));
  });
  if (is_row) out.line("kf::warp_scan<{1}>(running{0}[0], carry{0}[0], a.members);", id, op);
  scope.set(id, fmt::format("running{}[u][e]", id));
}

}  // namespace kfuse::jit::cuda

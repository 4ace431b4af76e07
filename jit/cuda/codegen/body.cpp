#include "jit/cuda/codegen/body.hpp"

#include "jit/cuda/codegen/expressions.hpp"

#include <fmt/ranges.h>

#include <algorithm>

namespace kfuse::jit::cuda {

using ir::Op;
using ir::ValueId;

Body::Body(Writer& writer, const ir::Kernel& of, const Schedule& scheduled)
    : out(writer), kernel(of), schedule(scheduled), sweeps(ir::find_sweeps(kernel)) {}

Scope Body::enter() const {
  Scope scope{ir::ValueSet(kernel), std::vector<std::string>(kernel.body.size())};
  for (ValueId id = 0; id < kernel.size(); ++id) {
    if (kernel[id].op == Op::param) emit(id, scope);
  }
  return scope;
}

void Body::decompose(std::string_view flat, std::size_t first, std::size_t last) const {
  const bool tiled = schedule.nest == Nest::tiled;
  out.line("index_t rest{} = {};", first, flat);
  for (std::size_t d = last + 1; d-- > first;) {
    std::string digit = fmt::format("rest{}", first);
    if (d > first) digit = fmt::format("take_digit({0}, a.steps{1}, a.reciprocal{1})", digit, d);
    if (tiled && d + 1 >= schedule.lane()) {
      out.line("const index_t corner{} = {} * {};", d, digit, tile_edge);
    } else {
      out.line("const index_t i{} = {} * {};", d, digit, d == schedule.lane() ? schedule.width : 1);
    }
  }
}

void Body::count_elements(std::string_view name, std::string_view valid) const {
  const std::string count = schedule.ragged
                                ? fmt::format("int(kf::minimum<index_t>({0}, a.extent{1} - i{1}))",
                                              schedule.width, schedule.lane())
                                : std::to_string(schedule.width);
  out.line("const int {} = {} ? {} : 0;", name, valid, count);
}

std::string Body::lane_stride(std::size_t access) const {
  const Walk walk = schedule.walks[access];
  if (walk == Walk::vector || walk == Walk::contiguous) return "1";
  return fmt::format("a.stride{}_{}", access, schedule.lane());
}

std::string Body::offset(std::size_t access, bool at_element) const {
  std::vector<std::string> terms = {"0"};
  const std::size_t rank =
      kernel.accesses[access].per_row ? schedule.parallel_rank : schedule.rank();
  for (std::size_t d = 0; d < rank; ++d) {
    if (d != schedule.lane()) {
      terms.push_back(fmt::format("i{0} * a.stride{1}_{0}", d, access));
    } else if (schedule.walks[access] != Walk::uniform) {
      terms.push_back(
          fmt::format("(i{}{}) * {}", d, at_element ? " + e" : "", lane_stride(access)));
    }
  }
  // Unsigned, so that a negative stride wraps round to the right answer.
  return fmt::format("offset_t({})",
                     fmt::join(std::span(terms).subspan(terms.size() > 1 ? 1 : 0), " + "));
}

bool Body::moves_in_chunks(ValueId id) const {
  const ir::Instruction& instruction = kernel[id];
  return (instruction.op == Op::load || instruction.op == Op::store) &&
         kernel.accesses[instruction.slot].plain &&
         schedule.walks[instruction.slot] != Walk::staged;
}

std::string Body::element_of(const ir::Instruction& instruction) const {
  const Walk walk = schedule.walks[instruction.slot];
  if (walk == Walk::staged) return fmt::format("tile{}[along + e][across]", instruction.slot);
  return fmt::format("chunk{}[u].elements[{}]", instruction.slot,
                     walk == Walk::uniform ? "0" : "e");
}

std::string Body::expression(const ir::Instruction& instruction, const Scope& scope) const {
  std::array<std::string, 3> args;
  for (std::size_t i = 0; i < args.size(); ++i) {
    if (instruction.args[i] != ir::no_value) args[i] = scope[instruction.args[i]];
  }
  const DType dtype = instruction.dtype;
  const std::size_t slot = instruction.slot;
  switch (instruction.op) {
    case Op::param: return from_word(fmt::format("a.param{}", slot), dtype);
    case Op::index: return fmt::format("a.base{} + {}", slot, offset(slot, true));
    case Op::load: {
      if (kernel.accesses[slot].plain) return from_memory(element_of(instruction), dtype);
      const std::string element = fmt::format("a.base{}[{}{}{}]", slot, offset(slot, true),
                                              args[0].empty() ? "" : " + ", args[0]);
      return from_memory(args[1].empty() ? element : fmt::format("{} ? {} : 0", args[1], element),
                         dtype);
    }
    case Op::astype: return cast(args[0], kernel[instruction.args[0]].dtype, dtype);
    default: return elementwise(instruction.op, dtype, kernel[instruction.args[0]].dtype, args);
  }
}

void Body::emit(ValueId id, Scope& scope) const {
  const ir::Instruction& instruction = kernel[id];
  const auto& args = instruction.args;
  if (instruction.op == Op::store) {
    out.line("{} = {};", element_of(instruction), to_memory(scope[args[0]], instruction.dtype));
  } else if (instruction.op == Op::check) {
    out.line("if ({}) *a.fault = Fault{{1, {}, {}}};", scope[args[0]], scope[args[1]],
             scope[args[2]]);
  } else {
    out.line("const {} v{} = {};", register_type(instruction.dtype), id,
             expression(instruction, scope));
    scope.set(id, fmt::format("v{}", id));
  }
}

void Body::for_each_chunk(const Chunks& chunks, const std::function<void()>& body) const {
  out.unrolled('u', chunks.count, [&] {
    chunks.locate();
    out.block("if (n > 0)", body);
  });
}

void Body::move_chunks(Op op, std::span<const ValueId> values, const Chunks& chunks) const {
  const auto is_moved = [&](ValueId id) { return kernel[id].op == op && moves_in_chunks(id); };
  if (std::ranges::none_of(values, is_moved)) return;
  const std::string count = chunks.ragged ? "n" : std::to_string(chunks.width);
  for_each_chunk(chunks, [&] {
    for (const ValueId id : values | std::views::filter(is_moved)) {
      const std::size_t slot = kernel[id].slot;
      const std::string ends = fmt::format("chunk{0}[u], a.base{0} + {1}", slot, offset(slot));
      const std::string_view verb = ir::info(op).name;
      switch (schedule.walks[slot]) {
        case Walk::vector: out.line("kf::{}_vector({}, {});", verb, ends, count); break;
        case Walk::uniform: out.line("kf::{}_each({}, 1, 0);", verb, ends); break;
        default:
          out.line("kf::{}_each({}, {}, offset_t({}));", verb, ends, count, lane_stride(slot));
      }
    }
  });
}

void Body::evaluate(std::span<const ValueId> roots, std::span<const ValueId> kept, Scope& scope,
                    const Chunks& chunks, const std::function<void(const Scope&)>& also) const {
  const std::vector<ValueId> values = ir::needed_for(kernel, roots, scope.known);
  if (values.empty() && !also) return;
  // Zeroed, though no such zero is used: ptxas would keep a register that is not always set alive
  // all the way round the outer loop, which doubles their number.
  for (const ValueId id : kept)
    out.line("{} kept{}[{}][{}] = {{}};", register_type(kernel[id].dtype), id, chunks.count,
             chunks.width);
  out.block("", [&] {
    for (const ValueId id : values) {
      if (!moves_in_chunks(id)) continue;
      out.line("kf::Chunk<{}, {}> chunk{}[{}] = {{}};", memory_type(kernel[id].dtype), chunks.width,
               kernel[id].slot, chunks.count);
    }
    move_chunks(Op::load, values, chunks);
    for_each_chunk(chunks, [&] {
      out.unrolled('e', chunks.width, [&] {
        if (chunks.ragged) out.line("if (e >= n) continue;");
        Scope point = scope;
        for (const ValueId id : values) emit(id, point);
        for (const ValueId id : kept) out.line("kept{}[u][e] = {};", id, point[id]);
        if (also) also(point);
      });
    });
    move_chunks(Op::store, values, chunks);
  });
  for (const ValueId id : kept) {
    scope.set(id, fmt::format("kept{}[{}][{}]", id, chunks.count > 1 ? "u" : "0",
                              chunks.width > 1 ? "e" : "0"));
  }
}

}  // namespace kfuse::jit::cuda

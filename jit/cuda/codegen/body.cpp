#include "jit/cuda/codegen/body.hpp"

#include <fmt/ranges.h>

#include <algorithm>

namespace kfuse::jit::cuda {

using ir::Op;
using ir::ValueId;

Body::Body(Writer& writer, const ir::Kernel& of, const Schedule& scheduled)
    : out(writer),
      kernel(of),
      schedule(scheduled),
      sweeps(ir::find_sweeps(kernel)),
      varies_(kernel) {
  for (ValueId id = 0; id < kernel.size(); ++id) {
    const ir::Instruction& instruction = kernel[id];
    const bool moves =
        instruction.has_access() && schedule.walks[instruction.slot] != Walk::uniform;
    const bool inherits =
        std::ranges::any_of(instruction.operands(), [&](ValueId arg) { return varies_.has(arg); });
    const bool runs = ir::is_running(instruction.op);
    if (ir::reduces(instruction.op) ? !schedule.reduces_lane() : moves || inherits || runs)
      varies_.add(id);
  }
}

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
    } else if (d == schedule.lane()) {
      out.line("const index_t {}{} = {} * {};", schedule.peeled ? "unpeeled" : "i", d, digit,
               schedule.width);
    } else {
      out.line("const index_t i{} = {};", d, digit);
    }
  }
  if (!schedule.peeled || last != schedule.lane()) return;
  std::string lead = fmt::format("a.lead{}", last);
  for (std::size_t d = 0; d < last; ++d) lead += fmt::format(" + i{0} * a.lead{0}", d);
  out.line("const index_t i{0} = unpeeled{0} - ({1}) % {2};", last, lead, schedule.width);
}

void Body::find_elements(std::string_view name, std::string_view valid) const {
  std::string set = fmt::format("kf::whole<{}>", schedule.width);
  if (schedule.peeled) {
    set = fmt::format("kf::within<{0}, offset_t>(i{1}, a.extent{1})", schedule.width,
                      schedule.lane());
  } else if (schedule.ragged) {
    set = fmt::format("kf::within<{0}, offset_t>(0, a.extent{1} - i{1})", schedule.width,
                      schedule.lane());
  }
  out.line("const u32 {} = {} ? {} : 0;", name, valid, set);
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

/// Whether a load with an offset or a mask reads neighbours along the lane, as it does for a part
/// of a concat, or for a row that is taken.
bool Body::is_piece(const ir::Instruction& load) const {
  return !kernel.accesses[load.slot].plain && schedule.walks[load.slot] == Walk::contiguous &&
         (load.args[0] == ir::no_value || !varies_.has(load.args[0]));
}

bool Body::moves_in_chunks(ValueId id) const {
  const ir::Instruction& instruction = kernel[id];
  if (instruction.op != Op::load && instruction.op != Op::store) return false;
  return kernel.accesses[instruction.slot].plain ? schedule.walks[instruction.slot] != Walk::staged
                                                 : is_piece(instruction);
}

/// Whether it is a store that can round its 16-bit values itself, in pairs.
bool Body::is_narrowed(ValueId id, const Scope& scope, const Chunks& chunks) const {
  const ir::Instruction& store = kernel[id];
  if (store.op != Op::store || chunks.width == 1 || scope.known.has(store.args[0])) return false;
  const ir::Instruction& value = kernel[store.args[0]];
  return value.dtype == store.dtype && expression(value, scope).unrounded;
}

int Body::batch_size(std::span<const ValueId> values, const Chunks& chunks) const {
  std::size_t bytes = 0;
  for (const ValueId id : values) {
    if (kernel[id].op == Op::load) bytes += size_of(kernel[id].dtype);
  }
  const int registers = (static_cast<int>(bytes) * chunks.width + 3) / 4;
  int size = chunks.count;
  while (chunks.batch_registers > 0 && size > 1 && size * registers > chunks.batch_registers)
    size /= 2;
  return size;
}

std::string Body::element_of(const ir::Instruction& instruction) const {
  const Walk walk = schedule.walks[instruction.slot];
  if (walk == Walk::staged) return fmt::format("tile{}[along + e][across]", instruction.slot);
  return fmt::format("chunk{}[k].elements[{}]", instruction.slot,
                     walk == Walk::uniform ? "0" : "e");
}

Expression Body::expression(const ir::Instruction& instruction, const Scope& scope) const {
  std::array<std::string, 3> args;
  for (std::size_t i = 0; i < args.size(); ++i) {
    if (instruction.args[i] != ir::no_value) args[i] = scope[instruction.args[i]];
  }
  const DType dtype = instruction.dtype;
  const std::size_t slot = instruction.slot;
  switch (instruction.op) {
    case Op::param: return {from_word(fmt::format("a.param{}", slot), dtype)};
    case Op::index: return {fmt::format("a.base{} + {}", slot, offset(slot, true))};
    case Op::load: {
      if (kernel.accesses[slot].plain || is_piece(instruction))
        return {from_memory(element_of(instruction), dtype)};
      const std::string element = fmt::format("a.base{}[{}{}{}]", slot, offset(slot, true),
                                              args[0].empty() ? "" : " + ", args[0]);
      return {from_memory(args[1].empty() ? element : fmt::format("{} ? {} : 0", args[1], element),
                          dtype)};
    }
    case Op::astype: return cast(args[0], kernel[instruction.args[0]].dtype, dtype);
    default: return elementwise(instruction.op, dtype, kernel[instruction.args[0]].dtype, args);
  }
}

/// No other thread can reach the element: one thread has all the points that differ only in order.
void Body::emit_scatter(const ir::Instruction& instruction, const Scope& scope) const {
  const DType dtype = instruction.dtype;
  out.block(fmt::format("if ({})", scope[instruction.args[2]]), [&] {
    out.line("auto& element = a.base{}[{} + {}];", instruction.slot, offset(instruction.slot, true),
             scope[instruction.args[1]]);
    std::string value = scope[instruction.args[0]];
    if (instruction.op == Op::scatter_add)
      value = sum_of(from_memory("element", dtype), value, dtype);
    out.line("element = {};", to_memory(value, dtype));
  });
}

/// Value 7 is `v7`, and `unrounded7` before any rounding to 16 bits.
void Body::emit(ValueId id, Scope& scope) const {
  const ir::Instruction& instruction = kernel[id];
  const auto& args = instruction.args;
  if (instruction.op == Op::store) {
    out.line("{} = {};", element_of(instruction), to_memory(scope[args[0]], instruction.dtype));
  } else if (ir::scatters(instruction.op)) {
    emit_scatter(instruction, scope);
  } else if (instruction.op == Op::column_sum) {
    out.line("auto& sum{0} = team_sums{0}[i{1} + e];", instruction.slot, schedule.lane());
    out.line("sum{0} = (row_in_turn == 0 ? 0 : sum{0}) + {1};", instruction.slot, scope[args[0]]);
  } else if (instruction.op == Op::check) {
    out.line("if ({}) *a.fault = Fault{{1, {}, {}}};", scope[args[0]], scope[args[1]],
             scope[args[2]]);
  } else {
    auto [text, unrounded] = expression(instruction, scope);
    if (unrounded) {
      out.line("const float unrounded{} = {};", id, text);
      text = fmt::format("kf::round_to_{}(unrounded{})", name_of(instruction.dtype), id);
    }
    out.line("const {} v{} = {};", register_type(instruction.dtype), id, text);
    scope.set(id, fmt::format("v{}", id));
  }
}

void Body::for_each_chunk(const Chunks& batch, const std::function<void()>& body) const {
  out.unrolled('k', batch.count, [&] {
    batch.locate();
    out.block("if (n != 0)", body);
  });
}

void Body::in_chunk(const Chunks& chunks, const std::function<void()>& body) const {
  out.unrolled('e', chunks.width, [&] {
    if (chunks.ragged) out.line("if ((n >> e & 1) == 0) continue;");
    body();
  });
}

void Body::for_each_element(const Chunks& chunks, const std::function<void()>& body) const {
  out.unrolled('u', chunks.count, [&] {
    chunks.locate();
    out.block("if (n != 0)", [&] { in_chunk(chunks, body); });
  });
}

void Body::move_chunks(Op op, std::span<const ValueId> values, const Chunks& batch) const {
  const auto is_moved = [&](ValueId id) {
    return kernel[id].op == op && kernel.accesses[kernel[id].slot].plain && moves_in_chunks(id);
  };
  if (std::ranges::none_of(values, is_moved)) return;
  const std::string set = batch.ragged ? "n" : fmt::format("kf::whole<{}>", batch.width);
  for_each_chunk(batch, [&] {
    for (const ValueId id : values | std::views::filter(is_moved)) {
      const std::size_t slot = kernel[id].slot;
      const std::string ends = fmt::format("chunk{0}[k], a.base{0} + {1}", slot, offset(slot));
      const std::string_view verb = ir::info(op).name;
      switch (schedule.walks[slot]) {
        case Walk::vector: out.line("kf::{}_vector({}, {});", verb, ends, set); break;
        case Walk::uniform: out.line("kf::{}_each({}, 1, 0);", verb, ends); break;
        default: out.line("kf::{}_each({}, {}, offset_t({}));", verb, ends, set, lane_stride(slot));
      }
    }
  });
}

/// Each works out its offset and its mask here. The compiler shares that work with the body's.
void Body::load_pieces(std::span<const ValueId> values, Scope scope, const Chunks& batch) const {
  for (const ValueId id : values) {
    const ir::Instruction& load = kernel[id];
    if (load.op != Op::load || !is_piece(load)) continue;
    auto operands = load.operands();
    const std::vector<ValueId> needed =
        ir::needed_for(kernel, std::vector(operands.begin(), operands.end()), scope.known);
    for_each_chunk(batch, [&] {
      out.line("i64 computed = 0;");
      out.line("u32 wanted = 0;");
      in_chunk(batch, [&] {
        Scope point = scope;
        for (const ValueId each : needed) emit(each, point);
        if (load.args[0] != ir::no_value) out.line("computed = {};", point[load.args[0]]);
        out.line("wanted |= u32({}) << e;",
                 load.args[1] != ir::no_value ? point[load.args[1]] : "1");
      });
      out.line("kf::load_piece(chunk{0}[k], a.base{0} + ({1} + computed), wanted);", load.slot,
               offset(load.slot));
    });
    scope.set(id, expression(load, scope).text);
  }
}

void Body::evaluate(std::span<const ValueId> roots, std::span<const ValueId> kept, Scope& scope,
                    const Chunks& chunks, const std::function<void(const Scope&)>& also) const {
  const std::vector<ValueId> values = ir::needed_for(kernel, roots, scope.known);
  if (values.empty() && !also) return;
  std::vector<ValueId> narrowed;
  std::ranges::copy_if(values, std::back_inserter(narrowed),
                       [&](ValueId id) { return is_narrowed(id, scope, chunks); });
  Chunks batch = chunks;
  batch.count = batch_size(values, chunks);
  batch.locate = [&] {
    out.line("const int u = b * {} + k;", batch.count);
    chunks.locate();
  };
  const auto compute_element = [&] {
    Scope point = scope;
    for (const ValueId id : values) {
      if (std::ranges::count(narrowed, id) == 0) emit(id, point);
    }
    for (const ValueId id : narrowed) out.line("wide{}[e] = unrounded{};", id, kernel[id].args[0]);
    for (const ValueId id : kept) out.line("kept{}[u][e] = {};", id, point[id]);
    if (also) also(point);
  };
  // Zeroed, though no such zero is used: ptxas would keep a register that is not always set alive
  // all the way round the outer loop, which doubles their number.
  for (const ValueId id : kept)
    out.line("{} kept{}[{}][{}] = {{}};", register_type(kernel[id].dtype), id, chunks.count,
             chunks.width);
  out.unrolled('b', chunks.count / batch.count, [&] {
    for (const ValueId id : values) {
      if (!moves_in_chunks(id)) continue;
      out.line("kf::Chunk<{}, {}> chunk{}[{}] = {{}};", memory_type(kernel[id].dtype), chunks.width,
               kernel[id].slot, batch.count);
    }
    move_chunks(Op::load, values, batch);
    load_pieces(values, scope, batch);
    for_each_chunk(batch, [&] {
      for (const ValueId id : narrowed) out.line("float wide{}[{}] = {{}};", id, chunks.width);
      in_chunk(batch, compute_element);
      for (const ValueId id : narrowed)
        out.line("kf::narrow<kf::pack_{}>(chunk{}[k], wide{});", name_of(kernel[id].dtype),
                 kernel[id].slot, id);
    });
    move_chunks(Op::store, values, batch);
  });
  for (const ValueId id : kept) {
    scope.set(id, fmt::format("kept{}[{}][{}]", id, chunks.count > 1 ? "u" : "0",
                              chunks.width > 1 ? "e" : "0"));
  }
}

}  // namespace kfuse::jit::cuda

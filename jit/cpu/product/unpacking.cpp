#include "jit/cpu/product/unpacking.hpp"

#include "jit/cpu/codegen/body.hpp"
#include "jit/cpu/codegen/elementwise.hpp"
#include "jit/cpu/codegen/math.hpp"

#include <numeric>
#include <utility>

namespace kfuse::jit::cpu {
namespace {

constexpr std::int64_t fetch_distance = 4096;  // In bytes. Measured on an AMD EPYC (Zen 5).
constexpr std::int64_t word_bytes = 4;

/// A value of four bits, through which alone the factor differs along a run, if there is one. The
/// factor can then be worked out for all sixteen at once, and looked up.
ir::ValueId find_nibble(const Body& body, const Groups::Constants& constants) {
  const ir::Kernel& kernel = body.kernel;
  const auto is_constant = [&](ir::ValueId id, std::int64_t value) {
    return kernel[id].op == ir::Op::param && constants.params[kernel[id].slot] == value;
  };
  ir::ValueSet nibbles(kernel);
  ir::ValueId found = ir::no_value;
  for (ir::ValueId id = 0; id + 1 < kernel.size(); ++id) {
    const auto [a, b, c] = kernel[id].args;
    const ir::Op op = kernel[id].op;
    if ((op == ir::Op::bitwise_and && is_constant(b, 15)) ||
        (op == ir::Op::bitwise_right_shift && kernel[id].dtype == DType::uint8 &&
         is_constant(b, 4)) ||
        (op == ir::Op::where && nibbles.has(b) && nibbles.has(c)))
      nibbles.add(found = id);
  }
  if (found == ir::no_value) return found;
  ir::ValueSet given(kernel);
  given.add(found);
  const auto varies = [&](ir::ValueId id) {
    return kernel[id].has_access() && !body.uniform.has(id);
  };
  const std::vector rest = ir::needed_for(kernel, {kernel.body.back().args.data(), 1}, given);
  return std::ranges::any_of(rest, varies) ? ir::no_value : found;
}

Val value_at(Body& body, ir::ValueId id, Scope& point, const Lanes& lanes) {
  body.evaluate({&id, 1}, point, lanes);
  return body.operand(id, point, lanes);
}

bool is_byte(DType dtype) { return dtype == DType::int8 || dtype == DType::uint8; }

/// As 32-bit integers. A byte is widened as it is loaded, so the numbers in it share that work.
Val widened(Body& body, ir::ValueId root, Scope& point, const Lanes& lanes) {
  using enum ir::Op;
  const ir::Kernel& kernel = body.kernel;
  std::map<ir::ValueId, Val> wide;
  const auto of = [&](ir::ValueId id) {
    return wide.contains(id) ? wide[id] : convert(value_at(body, id, point, lanes), Kind::i32);
  };
  for (const ir::ValueId id : ir::needed_for(kernel, {&root, 1}, ir::ValueSet(kernel))) {
    const ir::Instruction& each = kernel[id];
    if (!is_byte(each.dtype) || body.uniform.has(id)) continue;
    Val value;
    if (each.op == astype && is_byte(kernel[each.args[0]].dtype)) value = of(each.args[0]);
    if (each.op == bitwise_right_shift || each.op == bitwise_and || each.op == subtract) {
      const Val left = of(each.args[0]);
      value = emit_elementwise(each.op, DType::int32, left, of(each.args[1]));
    }
    // LLVM drops the wrapping where the masks show that it does nothing.
    if (value) wide[id] = each.dtype == DType::uint8 ? value & UINT8_MAX : (value << 24) >> 24;
  }
  return of(root);
}

Val looked_up(Body& body, ir::ValueId nibble, Scope point, const Lanes& lanes) {
  const ir::Instruction& instruction = body.kernel[nibble];
  // The instruction ignores the other bits by itself.
  const ir::ValueId index = instruction.op == ir::Op::bitwise_and ? instruction.args[0] : nibble;
  const ir::ValueId value = body.kernel.body.back().args[0];
  body.evaluate({&index, 1}, point, lanes);
  const Val indices = widened(body, index, point, lanes);
  point.set(nibble, body.builder.iota(point[index].type));
  body.evaluate({&value, 1}, point, lanes);
  return body.builder.look_up(point[value], indices);
}

/// Goes through one group a vector at a time, with each one's fold and its place in the run.
void for_each_place(
    Body& body, const Groups& groups, const Groups::Constants& constants, Scope group,
    const std::function<void(Scope, const Lanes&, std::int64_t, std::int64_t)>& visit) {
  Builder& builder = body.builder;
  const ir::Kernel& kernel = body.kernel;
  body.holds_params = true;
  for (ir::ValueId id = 0; id < kernel.size(); ++id) {
    if (kernel[id].op != ir::Op::param) continue;
    if (const std::optional<std::int64_t> value = constants.params[kernel[id].slot])
      group.set(id, builder.integer(group[id].type, *value));
  }
  for (std::size_t i = 0; i < constants.strides.size(); ++i)
    body.set_lane_stride(i, builder.index(constants.strides[i]));
  for (std::int64_t fold = 0; fold < groups.fold_count; ++fold) {
    for (std::int64_t lane = 0; lane < groups.run_length; lane += groups.width) {
      Scope point = group;
      for (std::size_t i = 0; i < constants.bases.size(); ++i) {
        const std::optional<std::int64_t>& base = constants.bases[i];
        point.bases[i] = (base ? builder.index(*base) : group.bases[i]) +
                         constants.offsets[i][static_cast<std::size_t>(fold)];
      }
      visit(std::move(point), {groups.width, builder.index(lane), {}, {}}, fold, lane);
    }
  }
}

Val computed(Body& body, Scope point, const Lanes& lanes) {
  const ir::Kernel& kernel = body.kernel;
  const ir::ValueId value = kernel.body.back().args[0];
  for (const ir::ValueId id : ir::needed_for(kernel, {&value, 1}, point.known)) {
    const ir::ValueId from = kernel[id].args[0];
    if (kernel[id].op == ir::Op::astype && kernel[id].dtype == DType::float32 &&
        is_byte(kernel[from].dtype) && !body.uniform.has(id))
      point.set(id, convert(widened(body, from, point, lanes), Kind::f32));
  }
  return value_at(body, value, point, lanes);
}

/// The values of one group, a vector at a time, and where each lies in the buffer's row.
void for_each_vector(Body& body, const Groups& groups, const Groups::Constants& constants,
                     const Scope& group, const std::function<void(Val value, Val address)>& visit) {
  const bool has_tables = body.builder.target.isa == Isa::avx512 && groups.width == 16;
  const ir::ValueId nibble = has_tables ? find_nibble(body, constants) : ir::no_value;
  for_each_place(body, groups, constants, group,
                 [&](const Scope& point, const Lanes& lanes, std::int64_t fold, std::int64_t lane) {
                   const Val value = nibble == ir::no_value ? computed(body, point, lanes)
                                                            : looked_up(body, nibble, point, lanes);
                   visit(value, group.bases.back() + body[word::chunk] * fold +
                                    lane * std::int64_t{sizeof(float)});
                 });
}

Val sum_of_lanes(Val vector) {
  for (unsigned half = vector.type.lanes / 2; half > 0; half /= 2)
    vector = part_of(vector, 0, half) + part_of(vector, half, half);
  return vector.builder->extract(vector, 0);
}

/// Goes along some rows side by side, and carries values through.
Vals for_each_group(Body& body, std::vector<Scope> rows, const Vals& initial,
                    const std::function<Vals(std::span<const Scope>, Vals)>& step) {
  Builder& builder = body.builder;
  const std::size_t count = rows[0].bases.size();
  Vals state(count, builder.index(0));  // How far each access has moved.
  state.insert(state.end(), initial.begin(), initial.end());
  const auto carried = [&](const Vals& all) {
    return Vals(all.end() - std::ssize(initial), all.end());
  };
  return carried(builder.count(
      builder.index(0), body[word::lanes], builder.index(1), state, [&](Val, Vals now) {
        for (std::size_t i = 0; i < count; ++i) {
          for (Scope& row : rows) row.bases[i] = row.bases[i] + now[i];
        }
        std::ranges::copy(step(rows, carried(now)), now.end() - std::ssize(initial));
        for (std::size_t i = 0; i < count; ++i) now[i] = now[i] + body[body.layout.lane_stride(i)];
        return now;
      }));
}

/// Weights are mostly far larger than any cache, and a page's end stops the processor's own guess.
void fetch_ahead(const Body& body, const Groups& groups, const Scope& group) {
  for (std::size_t i = 0; i + 1 < body.kernel.accesses.size(); ++i) {
    const ir::Access& access = body.kernel.accesses[i];
    if (access.op != ir::Op::load || body.walk(i) != Walk::contiguous) continue;
    const auto bytes = groups.run_length * static_cast<std::int64_t>(size_of(access.dtype));
    for (std::int64_t offset = 0; offset < bytes; offset += cache_line)
      body.builder.prefetch(group.bases[i] + (fetch_distance + offset));
    return;
  }
}

}  // namespace

void emit_unpacking(Body& body, const Groups& groups, std::size_t factor) {
  body.for_each_row([&](const Scope& row) {
    for_each_group(body, {row}, {}, [&](std::span<const Scope> group, const Vals&) {
      fetch_ahead(body, groups, group[0]);
      for_each_vector(body, groups, groups.factors[factor], group[0],
                      [&](Val value, Val address) { body.builder.store(value, address); });
      return Vals{};
    });
  });
}

void emit_steps(Body& body, const Groups& groups, std::size_t factor, bool is_in_lanes) {
  Builder& builder = body.builder;
  const Groups::Constants& constants = groups.factors[factor];
  const bool shifts = groups.shifts_rows(builder.target);
  Val total;
  const auto write = [&](Scope point, const Lanes& lanes, std::int64_t fold, std::int64_t lane) {
    const std::int64_t position = fold * groups.run_length + lane;
    const std::int64_t place = position % groups.block;
    const Val block = point.bases.back() + groups.words_for(position - place) * word_bytes;
    Val steps = value_at(body, constants.step, point, lanes);
    if (shifts && is_in_lanes)
      total = place == 0 ? convert(steps, Kind::i32) : total + convert(steps, Kind::i32);
    if (shifts && !is_in_lanes) steps = steps ^ INT8_MIN;
    if (groups.dot == Dot::pairs) steps = convert(steps, Kind::i16);
    builder.store(steps, block + place * steps.type.element_bytes());
    if (place + groups.width < groups.block) return;
    const Val scale = block + groups.step_words() * word_bytes;
    builder.store(builder.extract(value_at(body, constants.scale, point, lanes), 0), scale);
    if (total) builder.store(sum_of_lanes(total) * INT8_MIN, scale + word_bytes);
  };
  body.for_each_row([&](const Scope& row) {
    for_each_group(body, {row}, {}, [&](std::span<const Scope> group, const Vals&) {
      if (!is_in_lanes) fetch_ahead(body, groups, group[0]);
      for_each_place(body, groups, constants, group[0], write);
      return Vals{};
    });
  });
}

void emit_group_dots(Body& body, const Groups& groups, std::size_t factor, std::int64_t dots) {
  constexpr std::int64_t row_count = 2;
  Builder& builder = body.builder;
  const std::size_t buffer = body.kernel.accesses.size() - 1;
  const Type type{Kind::f32, groups.width};
  // Each sum waits for its last term, so a lone one is made in parts.
  const std::int64_t chains =
      dots == 1 ? std::min<std::int64_t>(groups.size() / groups.width, 2) : 1;
  const auto add_groups = [&](std::span<const Scope> rows, Vals sums) {
    for (std::int64_t row = 0; const Scope& group : rows) {
      const std::span own(sums.begin() + row++ * chains * dots,
                          static_cast<std::size_t>(chains * dots));
      fetch_ahead(body, groups, group);
      std::size_t next = 0;
      for_each_vector(body, groups, groups.factors[factor], group, [&](Val value, Val address) {
        for (std::int64_t i = 0; i < dots; ++i, address = address + body.row_stride(buffer)) {
          Val& sum = own[next++ % own.size()];
          sum = math::multiply_add(value, builder.load(type, address), sum);
        }
      });
    }
    return sums;
  };
  builder.count(builder.index(0), body[word::rows], builder.index(row_count), [&](Val first) {
    // Past the last row it takes that one again.
    std::vector<Scope> rows(row_count, body.entry());
    Vals places;
    for (Scope& row : rows) {
      places.push_back(at_most(first + places.size(), body[word::rows] - 1));
      for (std::size_t i = 0; i < buffer; ++i)
        row.bases[i] = row.bases[i] + places.back() * body.row_stride(i);
    }
    const Vals sums = for_each_group(
        body, rows,
        Vals(static_cast<std::size_t>(row_count * chains * dots), builder.real(type, 0)),
        add_groups);
    for (auto sum = sums.begin(); const Val& place : places) {
      for (std::int64_t i = 0; i < dots; ++i, sum += chains) {
        builder.store(sum_of_lanes(std::accumulate(sum + 1, sum + chains, *sum)),
                      body[word::totals] + body[word::total_bytes] * i + place * sizeof(float));
      }
    }
  });
}

}  // namespace kfuse::jit::cpu

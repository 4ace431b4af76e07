#include "jit/cpu/product/groups.hpp"

#include "ir/graph.hpp"
#include "ir/types.hpp"
#include "jit/cpu/codegen/body.hpp"
#include "jit/cpu/codegen/elementwise.hpp"
#include "jit/cpu/codegen/math.hpp"

#include <numeric>
#include <utility>

namespace kfuse::jit::cpu {
namespace {

constexpr std::int64_t most_group_size = 256;
constexpr std::int64_t most_group_code = 4096;  // In instructions.
constexpr std::int64_t cut_run_length = 32;
constexpr std::int64_t narrowest_vector = 4;
constexpr std::int64_t largest_constant = 256;  // Each value is code of its own.
constexpr std::int64_t fetch_distance = 4096;   // In bytes. Measured on an AMD EPYC (Zen 5).

std::int64_t unit_for(const ir::Access& access) {
  return access.op == ir::Op::index ? 1 : static_cast<std::int64_t>(size_of(access.dtype));
}

/// The reduced dimension along which a factor loads integers that differ along `side`, if it does.
std::pair<std::size_t, const ir::IndexMap*> find_run(const ir::Piece& factor,
                                                     const ir::Arguments& arguments,
                                                     const ir::Axis& side) {
  std::pair<std::size_t, const ir::IndexMap*> found(no_dimension, nullptr);
  std::int64_t most = 0;
  for (std::size_t i = 0; i < factor.sources.size(); ++i) {
    const ir::Access& access = factor.kernel.accesses[i];
    const ir::IndexMap& map = arguments.maps[factor.sources[i]];
    if (access.op != ir::Op::load || !ir::is_integer(access.dtype) || side.stride(map) == 0)
      continue;
    std::int64_t elements = 1;
    std::size_t run = no_dimension;
    for (std::size_t d = 0; d < arguments.domain.size(); ++d) {
      if (map.strides[d] != 0) elements *= arguments.domain[d].extent;
      if (arguments.domain[d].reduced && map.strides[d] == unit_for(access)) run = d;
    }
    if (elements > most) std::tie(most, found) = std::pair(elements, std::pair(run, &map));
  }
  return found;
}

std::optional<Groups::Constants> constants_of(const ir::Piece& factor,
                                              const ir::Arguments& arguments,
                                              const Groups& groups) {
  Groups::Constants constants;
  constants.params.resize(arguments.params.size());
  for (const ir::Instruction& each : factor.kernel.body) {
    if (each.op != ir::Op::param || !ir::is_integer(each.dtype)) continue;
    const std::int64_t value = arguments.params[each.slot];
    if (value >= -largest_constant && value <= largest_constant)
      constants.params[each.slot] = value;
  }
  for (std::size_t i = 0; i < factor.sources.size(); ++i) {
    const ir::Access& access = factor.kernel.accesses[i];
    const ir::IndexMap& map = arguments.maps[factor.sources[i]];
    if (map.strides[groups.run] != 0 && map.strides[groups.run] != unit_for(access))
      return std::nullopt;
    bool is_fixed = access.op == ir::Op::index && groups.stride(map) == 0;
    for (std::size_t d = 0; d < arguments.domain.size(); ++d)
      is_fixed &= arguments.domain[d].reduced || map.strides[d] == 0;
    constants.bases.push_back(is_fixed ? std::optional(map.base) : std::nullopt);
    std::vector<std::int64_t>& offsets = constants.offsets.emplace_back(1, 0);
    for (const std::size_t d : groups.folds) {
      for (const std::int64_t outer : std::exchange(offsets, {})) {
        for (std::int64_t fold = 0; fold < arguments.domain[d].extent; ++fold)
          offsets.push_back(outer + fold * map.strides[d]);
      }
    }
  }
  return constants;
}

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

/// As 32-bit integers. A byte is widened before it is shifted, so its two halves share that work.
Val widened(Body& body, ir::ValueId id, Scope& point, const Lanes& lanes) {
  const ir::Instruction& instruction = body.kernel[id];
  if (instruction.op == ir::Op::bitwise_right_shift && instruction.dtype == DType::uint8) {
    return emit_elementwise(instruction.op, DType::int32,
                            widened(body, instruction.args[0], point, lanes),
                            widened(body, instruction.args[1], point, lanes));
  }
  body.evaluate({&id, 1}, point, lanes);
  return convert(point[id], Kind::i32);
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

/// The values of one group, a vector at a time, and where each lies in the buffer's row.
void for_each_vector(Body& body, const Groups& groups, const Groups::Constants& constants,
                     Scope group, const std::function<void(Val value, Val address)>& visit) {
  Builder& builder = body.builder;
  const ir::Kernel& kernel = body.kernel;
  body.holds_params = true;
  for (ir::ValueId id = 0; id < kernel.size(); ++id) {
    if (kernel[id].op != ir::Op::param) continue;
    if (const std::optional<std::int64_t> value = constants.params[kernel[id].slot])
      group.set(id, builder.integer(group[id].type, *value));
  }
  const ir::ValueId value = kernel.body.back().args[0];
  const bool has_tables = builder.target.isa == Isa::avx512 && groups.width == 16;
  const ir::ValueId nibble = has_tables ? find_nibble(body, constants) : ir::no_value;
  for (std::size_t fold = 0; std::cmp_less(fold, groups.fold_count); ++fold) {
    const Val first = group.bases.back() + body[word::chunk] * fold;
    for (std::int64_t lane = 0; lane < groups.run_length; lane += groups.width) {
      Scope point = group;
      for (std::size_t i = 0; i < constants.bases.size(); ++i) {
        const std::optional<std::int64_t>& base = constants.bases[i];
        point.bases[i] =
            (base ? builder.index(*base) : group.bases[i]) + constants.offsets[i][fold];
      }
      const Lanes lanes{groups.width, builder.index(lane), {}, {}};
      if (nibble == ir::no_value) body.evaluate({&value, 1}, point, lanes);
      visit(nibble == ir::no_value ? body.operand(value, point, lanes)
                                   : looked_up(body, nibble, point, lanes),
            first + lane * std::int64_t{sizeof(float)});
    }
  }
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
    for (std::int64_t offset = 0; offset < groups.run_length * unit_for(access);
         offset += cache_line)
      body.builder.prefetch(group.bases[i] + (fetch_distance + offset));
    return;
  }
}

}  // namespace

void Groups::append_key(std::string& key) const {
  std::vector<std::int64_t> numbers = {run_length, fold_count, width};
  for (const Constants& each : factors) {
    numbers.push_back(std::ssize(each.bases));
    for (const auto* list : {&each.params, &each.bases}) {
      for (const std::optional<std::int64_t>& value : *list)
        numbers.push_back(value.value_or(INT64_MIN));
    }
    for (const auto& offsets : each.offsets)
      numbers.insert(numbers.end(), offsets.begin(), offsets.end());
  }
  ir::append_bytes(key, numbers);
}

std::optional<Groups> find_groups(const ir::Products& products, const ir::Arguments& arguments,
                                  const Target& target, ir::ProductAxes& axes) {
  const auto masks = [](const ir::Piece& factor) {
    return std::ranges::count(factor.kernel.accesses, ir::Op::index, &ir::Access::op) > 0;
  };
  const bool is_simple =
      axes.depth.dimensions.size() < 2 && std::ranges::none_of(products.factors, masks);
  if (is_simple || products.dtype != DType::float32 || !products.may_contract) return std::nullopt;
  const auto run_in_rows = [&] {
    const auto first = std::ranges::find(axes.is_in_lanes, false) - axes.is_in_lanes.begin();
    return find_run(products.factors[static_cast<std::size_t>(first)], arguments, axes.rows);
  };
  if (axes.depth.dimensions.empty()) return std::nullopt;
  if (axes.lanes.extent > axes.rows.extent) axes.swap_sides();
  if (run_in_rows().first == no_dimension) axes.swap_sides();
  const auto [run, map] = run_in_rows();
  if (run == no_dimension) return std::nullopt;
  Groups groups{.run = run, .run_length = arguments.domain[run].extent, .count = 1};
  for (const std::size_t d : axes.depth.dimensions) {
    const std::int64_t widest =
        groups.outer == no_dimension ? 0 : std::abs(map->strides[groups.outer]);
    if (d != run && std::abs(map->strides[d]) > widest) groups.outer = d;
  }
  for (const std::size_t d : axes.depth.dimensions) {
    if (d == run || d == groups.outer) continue;
    groups.folds.push_back(d);
    groups.fold_count *= arguments.domain[d].extent;
  }
  if (groups.outer != no_dimension) {
    groups.count = arguments.domain[groups.outer].extent;
  } else if (groups.size() > most_group_size) {
    groups.run_length = std::gcd(groups.run_length, cut_run_length);
    groups.count = arguments.domain[run].extent / groups.run_length;
  }
  groups.width = static_cast<unsigned>(std::gcd(groups.run_length, std::int64_t{target.lanes}));
  if (groups.size() > most_group_size || groups.width < narrowest_vector) return std::nullopt;
  groups.factors.resize(products.factors.size());
  for (std::size_t i = 0; i < products.factors.size(); ++i) {
    if (axes.is_in_lanes[i]) continue;
    const ir::Piece& factor = products.factors[i];
    std::optional constants = constants_of(factor, arguments, groups);
    if (!constants || factor.kernel.cost * groups.size() / groups.width > most_group_code)
      return std::nullopt;
    groups.factors[i] = std::move(*constants);
  }
  axes.depth.dimensions = groups.folds;
  if (groups.outer != no_dimension)
    axes.depth.dimensions.insert(axes.depth.dimensions.begin(), groups.outer);
  axes.depth.dimensions.push_back(run);
  return groups;
}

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
        Val total = std::accumulate(sum + 1, sum + chains, *sum);
        for (unsigned half = groups.width / 2; half > 0; half /= 2)
          total = part_of(total, 0, half) + part_of(total, half, half);
        builder.store(builder.extract(total, 0),
                      body[word::totals] + body[word::total_bytes] * i + place * sizeof(float));
      }
    }
  });
}

}  // namespace kfuse::jit::cpu

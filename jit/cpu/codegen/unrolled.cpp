// The nest for a few folds: short rows, a short last axis, or a pool's window. The lanes are
// separate rows, each fold has code of its own, and nothing goes through scratch memory.

#include "jit/cpu/codegen/nests.hpp"

#include <algorithm>
#include <bit>

namespace kfuse::jit::cpu {
namespace {

using ir::Op;
using ir::ValueId;

constexpr std::size_t points_in_flight = 4;

/// The first `count` lanes of `x`, again and again.
Val cycled(Val x, unsigned count, unsigned lanes) {
  return x.builder->shuffle(x, x, lanes, [&](unsigned i) { return i % count; });
}

/// Whether the runs of all the lanes can move as one long vector.
bool moves_whole(const Stream& stream, const Lanes& lanes) {
  return stream.walk == Walk::interleaved &&
         (!lanes.mask || stream.base.builder->target.has_fast_masks());
}

/// Of that vector, or null if all its lanes exist.
Val mask_of_runs(const Lanes& lanes, unsigned run) {
  if (!lanes.mask) return {};
  Builder& builder = *lanes.mask.builder;
  return builder.iota({Kind::i32, run * lanes.width}) <
         builder.splat(convert(lanes.count * run, Kind::i32), run * lanes.width);
}

/// A vector for each of the `run` elements that lie together in every lane.
Vals load_runs(const Stream& stream, Kind kind, const Lanes& lanes, unsigned run) {
  Builder& builder = *stream.base.builder;
  Vals folds;
  if (moves_whole(stream, lanes)) {
    const Val all =
        builder.load({kind, run * lanes.width}, stream.base + lanes.first * stream.stride,
                     mask_of_runs(lanes, run));
    for (unsigned fold = 0; fold < run; ++fold)
      folds.push_back(
          builder.shuffle(all, all, lanes.width, [&](unsigned i) { return i * run + fold; }));
    return folds;
  }
  const Vals addresses = lane_addresses(stream, lanes);
  for (unsigned first = 0; first < run; first += lanes.width) {
    const unsigned count = std::min(run - first, lanes.width);
    Vals square;
    for (const Val& address : addresses) {
      const Val part = builder.load({kind, count}, address + first * Type{kind}.element_bytes());
      square.push_back(cycled(part, count, lanes.width));
    }
    std::copy_n(transposed(square).begin(), count, std::back_inserter(folds));
  }
  return folds;
}

void store_runs(const Stream& stream, Vals folds, const Lanes& lanes) {
  Builder& builder = *stream.base.builder;
  const auto run = static_cast<unsigned>(folds.size());
  if (moves_whole(stream, lanes)) {
    const auto pair = [&](unsigned i) { return joined(folds[i % run], folds[(i + 1) % run]); };
    const auto from = [&](unsigned i) { return i % run * lanes.width + i / run; };
    return builder.store(builder.shuffle(pair(0), pair(2), run * lanes.width, from),
                         stream.base + lanes.first * stream.stride, mask_of_runs(lanes, run));
  }
  const Vals addresses = lane_addresses(stream, lanes);
  const std::int64_t size = folds[0].type.element_bytes();
  for (unsigned first = 0; first < run; first += lanes.width) {
    const unsigned count = std::min(run - first, lanes.width);
    Vals square;
    for (unsigned i = 0; i < lanes.width; ++i) square.push_back(folds[first + i % count]);
    square = transposed(square);
    // Backwards, so that the last lane that exists overwrites those that do not.
    for (unsigned i = lanes.width; i-- > 0;)
      builder.store(part_of(square[i], 0, count), addresses[i] + first * size);
  }
}

/// One vector of rows.
class Unrolled {
 public:
  Unrolled(Body& body, const Scope& row, const Lanes& lanes)
      : body_(body),
        lanes_(lanes),
        row_(row),
        run_(body.schedule.unrolled_folds.back()),
        points_{row} {
    for (std::size_t d = 0; d < body.schedule.unrolled_folds.size(); ++d) {
      std::vector<Scope> finer;
      for (Scope& point : points_) {
        for (int fold = 0; fold < body.schedule.unrolled_folds[d]; ++fold) {
          finer.push_back(point);
          for (std::size_t access = 0; access < point.bases.size(); ++access)
            point.bases[access] = point.bases[access] + body[body.layout.fold_stride(access, d)];
        }
      }
      points_ = std::move(finer);
    }
  }

  void emit() {
    for (const ir::Sweep& sweep : body_.sweeps.passes) emit_pass(sweep);
    body_.evaluate(body_.sweeps.row_effects, row_, lanes_);
  }

 private:
  [[nodiscard]] bool moves_in_runs(ValueId id, Op op) const {
    return body_.kernel[id].op == op && body_.walk(body_.kernel[id].slot) >= Walk::packed;
  }

  void share_row_values(const ir::Sweep& sweep) {
    std::vector<ValueId> used;
    ir::needed_for(body_.kernel, sweep.roots, body_.sweeps.per_row, &used);
    body_.evaluate(used, row_, lanes_);
    for (Scope& point : points_) {
      for (const ValueId id : used) point.set(id, row_[id]);
    }
  }

  /// A function is a long chain, so it takes the points as one wide vector, whose parts overlap.
  void evaluate(ValueId id, std::span<Scope> points) {
    const ir::Instruction& instruction = body_.kernel[id];
    if (body_.uniform.has(id) && lanes_.width > body_.width) {
      for (Scope& point : points) body_.evaluate({&id, 1}, point, body_.one_vector());
      return;
    }
    if (!ir::is_costly(instruction.op) || instruction.args[1] != ir::no_value) {
      for (Scope& point : points) body_.evaluate({&id, 1}, point, lanes_);
      return;
    }
    Vals parts;
    for (std::size_t i = 0; i < std::bit_ceil(points.size()); ++i)
      parts.push_back(points[i % points.size()][instruction.args[0]]);
    for (std::size_t i = 0; i + 1 < parts.size(); i += 2)
      parts.push_back(joined(parts[i], parts[i + 1]));
    const Val wide = emit_elementwise(instruction.op, instruction.dtype, parts.back(), {}, {});
    for (unsigned i = 0; i < points.size(); ++i)
      points[i].set(id, part_of(wide, i * lanes_.width, lanes_.width));
  }

  /// For points that are neighbours along the last fold.
  void emit_run(const ir::Sweep& sweep, std::span<Scope> points) {
    const ir::Kernel& kernel = body_.kernel;
    for (const ValueId id : ir::needed_for(kernel, sweep.roots, points[0].known)) {
      if (!moves_in_runs(id, Op::load)) continue;
      const DType dtype = kernel[id].dtype;
      const Vals loaded =
          load_runs(body_.stream(kernel[id].slot, points[0]), memory_kind(dtype), lanes_, run_);
      for (unsigned i = 0; i < run_; ++i) points[i].set(id, from_memory(loaded[i], dtype));
    }
    std::vector<ValueId> roots = sweep.roots;
    for (ValueId& id : roots) id = moves_in_runs(id, Op::store) ? kernel[id].args[0] : id;
    const std::vector<ValueId> values = ir::needed_for(kernel, roots, points[0].known);
    for (std::size_t first = 0; first < points.size(); first += points_in_flight) {
      const auto few = points.subspan(first, std::min(points_in_flight, points.size() - first));
      for (const ValueId id : values) evaluate(id, few);
    }
    for (const ValueId id : sweep.effects) {
      if (!moves_in_runs(id, Op::store)) continue;
      Vals stored;
      for (const Scope& point : points)
        stored.push_back(to_memory(point[kernel[id].args[0]], kernel[id].dtype));
      store_runs(body_.stream(kernel[id].slot, points[0]), std::move(stored), lanes_);
    }
  }

  void emit_pass(const ir::Sweep& sweep) {
    share_row_values(sweep);
    for (std::size_t first = 0; first < points_.size(); first += run_)
      emit_run(sweep, std::span(points_).subspan(first, run_));
    for (const ValueId id : sweep.reductions) {
      // In pairs, so that they need not wait for each other.
      Vals terms;
      for (const Scope& point : points_)
        terms.push_back(body_.operand(body_.kernel[id].args[0], point, lanes_));
      for (std::size_t i = 0; i + 1 < terms.size(); i += 2)
        terms.push_back(body_.reducer(id).combine(terms[i], terms[i + 1]));
      row_.set(id, terms.back());
    }
  }

  Body& body_;
  const Lanes& lanes_;
  Scope row_;
  unsigned run_;
  std::vector<Scope> points_;
};

}  // namespace

void emit_unrolled(Body& body) {
  // A mask that is the same for all the lanes, as a pool's is with the channels last, costs more
  // than the loads that it guards, unless several vectors share it.
  const auto is_shared_mask = [&](ValueId id) {
    return body.kernel[id].op == Op::index && body.uniform.has(id);
  };
  const auto is_simple = [](Walk walk) {
    return walk == Walk::uniform || walk == Walk::contiguous;
  };
  const bool shares =
      std::ranges::any_of(std::views::iota(0, body.kernel.size()), is_shared_mask) &&
      std::ranges::all_of(body.schedule.walks, is_simple) &&
      std::ranges::none_of(body.kernel.body, ir::is_costly, &ir::Instruction::op);
  body.for_each_row([&](const Scope& row) {
    body.for_lanes(shares ? 4 : 1, [&](const Lanes& lanes) { Unrolled(body, row, lanes).emit(); });
  });
}

}  // namespace kfuse::jit::cpu

#include "jit/cpu/product/emitter.hpp"

#include <utility>

namespace kfuse::jit::cpu {

RoutineEmitter::RoutineEmitter(Builder& builder, const ir::Products& products,
                               const MicroTile& tile)
    : builder_(builder),
      tile_(tile),
      vector_{register_kind(products.dtype), static_cast<unsigned>(tile.width)},
      vector_bytes_(tile.width * tile.element_bytes),
      contracts_(products.may_contract && vector_.is_float() && builder.target.has_fma()),
      chosen_(field(8 * routine_word)) {}

void RoutineEmitter::add(std::int64_t number, const std::function<void()>& emit) {
  builder_.when(equal(chosen_, number), emit);
}

void RoutineEmitter::add_piece(std::int64_t number, const ir::Piece& piece,
                               const Schedule& schedule, const std::function<void(Body&)>& nest) {
  add(number, [&] {
    Body body(builder_, piece.kernel, schedule);
    nest(body);
  });
}

void RoutineEmitter::add_transpose(Ends ends) {
  add(routine::transpose, [&] { transpose(ends); });
}

void RoutineEmitter::transpose(Ends ends) {
  using Frame = MoveFrame;
  const Val rows = field(offsetof(Frame, rows));
  const Val columns = field(offsetof(Frame, columns));
  const Val from = field(offsetof(Frame, from), Kind::pointer);
  const Val from_stride = field(offsetof(Frame, from_stride));
  const Val to = field(offsetof(Frame, to), Kind::pointer);
  const Val to_stride = field(offsetof(Frame, to_stride));
  const Val width = builder_.index(tile_.width);
  builder_.count(builder_.index(0), rows, width, [&](Val row) {
    // Past the last row it reads that one again.
    const Vals sources = lane_addresses({from, from_stride}, {vector_.lanes, row, rows - row, {}});
    const Val kept = ends == Ends::exact ? first_lanes(rows - row) : Val{};
    const auto square = [&](Val column, Val mask) {
      Vals vectors;
      for (const Val& source : sources)
        vectors.push_back(builder_.load(vector_, source + column * tile_.element_bytes, mask));
      Val address = to + column * to_stride + row * tile_.element_bytes;
      for (std::int64_t i = 0; const Val& vector : transposed(std::move(vectors))) {
        const auto store = [&] { builder_.store(vector, address, kept); };
        mask ? builder_.when(column + i++ < columns, store) : store();
        address = address + to_stride;
      }
    };
    const Val whole = columns & -tile_.width;
    builder_.count(builder_.index(0), whole, width, [&](Val column) { square(column, {}); });
    builder_.when(whole < columns, [&] { square(whole, first_lanes(columns - whole)); });
  });
}

Val RoutineEmitter::first_lanes(Val count) {
  const Val counts = builder_.splat(convert(count, Kind::i32), vector_.lanes);
  return builder_.iota(counts.type) < counts;
}

void RoutineEmitter::add_term(Val& sum, Val x, Val y) {
  sum = contracts_ ? builder_.intrinsic(Intrinsic::fma, {x, y, sum}) : sum + x * y;
}

void RoutineEmitter::store_sums(Vals sums, const Vals& addresses, Val adds) {
  const auto added = [&] {
    Vals totals = sums;
    for (std::size_t i = 0; i < sums.size(); ++i)
      totals[i] = builder_.load(sums[i].type, addresses[i]) + sums[i];
    return totals;
  };
  sums = builder_.branch(not_equal(adds, 0), added, [&] { return sums; });
  for (std::size_t i = 0; i < sums.size(); ++i) builder_.store(sums[i], addresses[i]);
}

}  // namespace kfuse::jit::cpu

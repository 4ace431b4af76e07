#include "jit/cpu/product/routines.hpp"

#include "jit/cpu/product/emitter.hpp"
#include "jit/cpu/product/unpacking.hpp"

#include <bit>
#include <numeric>
#include <utility>

namespace kfuse::jit::cpu {
namespace {

/// Six rows, as two addresses and a stride. They then take three registers, rather than six.
struct SixRows {
  Val first;
  Val fourth;
  Val stride;

  [[nodiscard]] Val operator[](std::int64_t row) const {
    const Val base = row < 3 ? first : fourth;
    return row % 3 == 0 ? base : base + stride * (row % 3);
  }
};
static_assert(MicroTile::rows == 6);

class Routines : public RoutineEmitter {
 public:
  Routines(Builder& builder, const ir::Products& products, const Tiling& tiling)
      : RoutineEmitter(builder, products, tiling.tile), tiling_(tiling) {}

  void multiply(std::int64_t vectors) {
    const Vals first = {field(offsetof(MultiplyFrame, panel), Kind::pointer),
                        field(offsetof(MultiplyFrame, sums), Kind::pointer),
                        field(offsetof(MultiplyFrame, ahead), Kind::pointer)};
    const Val fetches = not_equal(field(offsetof(MultiplyFrame, ahead)), 0);
    const Val excess = flips_lanes() ? excess_of_rows() : Val{};
    builder_.count(builder_.index(0), field(offsetof(MultiplyFrame, panel_count)),
                   builder_.index(1), first, [&](Val, const Vals& at) {
                     const Vals made = builder_.branch(
                         fetches, [&] { return multiply_panel(vectors, at[0], at[2], true); },
                         [&] { return multiply_panel(vectors, at[0], at[2], false); });
                     Vals sums(made.begin() + 1, made.end());
                     for (std::int64_t i = 0; excess && i < std::ssize(sums); ++i) {
                       Val& sum = sums[static_cast<std::size_t>(i)];
                       sum = sum - broadcast(excess + i / vectors * tile_.element_bytes);
                     }
                     store_tile(sums, vectors, at[1]);
                     return Vals{at[0] + field(offsetof(MultiplyFrame, panel_stride)),
                                 at[1] + tile_.vectors * vector_bytes_, made[0]};
                   });
  }

  /// The integers' sums fill the registers, so those of the floats stay in memory.
  void multiply_steps(const Groups& groups, std::int64_t vectors) {
    using Frame = MultiplyFrame;
    const Val depth = field(offsetof(Frame, depth));
    const Val rows = field(offsetof(Frame, rows), Kind::pointer);
    const Val row_stride = field(offsetof(Frame, row_stride));
    const Val sum_stride = field(offsetof(Frame, sum_stride));
    const Vals first = {field(offsetof(Frame, panel), Kind::pointer),
                        field(offsetof(Frame, sums), Kind::pointer)};
    builder_.count(builder_.index(0), field(offsetof(Frame, panel_count)), builder_.index(1), first,
                   [&](Val, const Vals& at) {
                     const SixRows sums{at[1], at[1] + sum_stride * 3, sum_stride};
                     builder_.when(equal(field(offsetof(Frame, adds)), 0), [&] {
                       for (std::int64_t i = 0; i < MicroTile::rows * vectors; ++i)
                         builder_.store(zero(), sums[i / vectors] + i % vectors * vector_bytes_);
                     });
                     builder_.count(builder_.index(0), depth,
                                    builder_.index(groups.words_for(groups.block)), [&](Val k) {
                                      const Val row = rows + k * tile_.element_bytes;
                                      add_block(groups, vectors,
                                                {row, row + row_stride * 3, row_stride},
                                                at[0] + k * (tile_.vectors * vector_bytes_), sums);
                                    });
                     return Vals{at[0] + field(offsetof(Frame, panel_stride)),
                                 at[1] + tile_.vectors * vector_bytes_};
                   });
  }

  void dots() {
    const Val lanes = field(offsetof(MultiplyFrame, lanes));
    const Val excess = flips_lanes() ? excess_of_rows() : Val{};
    const Val paired = lanes & -2;
    builder_.count(builder_.index(0), paired, builder_.index(2),
                   [&](Val lane) { dot_tile(lane, 2, excess); });
    builder_.when(paired < lanes, [&] { dot_tile(paired, 1, excess); });
  }

  void pack() {
    const Val columns = field(offsetof(MoveFrame, columns));
    const Val from_stride = field(offsetof(MoveFrame, from_stride));
    const Val to_stride = field(offsetof(MoveFrame, to_stride));
    const Val from = field(offsetof(MoveFrame, from), Kind::pointer);
    const Val to = field(offsetof(MoveFrame, to), Kind::pointer);
    const Val whole = columns & -tile_.lanes();
    builder_.count(
        builder_.index(0), field(offsetof(MoveFrame, rows)), builder_.index(1), [&](Val row) {
          const Val source = from + row * from_stride;
          const auto copy = [&](Val column, Val panel, bool is_last) {
            for (std::int64_t lane = 0; lane < tile_.lanes(); lane += tile_.width) {
              const Val vector =
                  builder_.load(vector_, source + (column + lane) * tile_.element_bytes,
                                is_last ? first_lanes(columns - column - lane) : Val{});
              builder_.store(vector, panel + lane * tile_.element_bytes);
            }
            return Vals{panel + to_stride};
          };
          const Vals last = builder_.count(
              builder_.index(0), whole, builder_.index(tile_.lanes()),
              {to + row * (tile_.vectors * vector_bytes_)},
              [&](Val column, const Vals& panel) { return copy(column, panel[0], false); });
          builder_.when(whole < columns, [&] { copy(whole, last[0], true); });
        });
  }

 private:
  /// x86's instruction for bytes takes one side as unsigned and the other as signed, and NEON's
  /// take both alike. If they are not so, the lanes' top bits are flipped, which adds the same to
  /// all of a row's sums.
  [[nodiscard]] bool flips_lanes() const {
    const bool are_alike = tiling_.rows_are_unsigned == tiling_.lanes_are_unsigned;
    return tiling_.dot == Dot::bytes && are_alike != (builder_.target.isa == Isa::neon);
  }
  Val top_bits() { return zero().like(std::int32_t{-0x7f7f7f80}); }
  Val lanes_at(Val address, Val mask = {}) {
    const Val loaded = builder_.load(vector_, address, mask);
    return flips_lanes() ? loaded ^ top_bits() : loaded;
  }

  /// `x` is of the rows.
  void add_product(Val& sum, Val x, Val y) {
    if (tiling_.dot == Dot::none) return add_term(sum, x, y);
    if (!tiling_.rows_are_unsigned) std::swap(x, y);
    sum = builder_.dot(tiling_.dot, sum, x, y, tiling_.rows_are_unsigned);
  }

  /// Goes along the depth a vector at a time. `step` is given the place, the sums and any mask.
  Vals along_depth(std::int64_t sums, const std::function<Vals(Val, Vals, Val)>& step) {
    const Val depth = field(offsetof(MultiplyFrame, depth));
    const Val whole = depth & -tile_.width;
    const Vals most =
        builder_.count(builder_.index(0), whole, builder_.index(tile_.width),
                       Vals(static_cast<std::size_t>(sums), zero()),
                       [&](Val k, const Vals& so_far) { return step(k, so_far, {}); });
    return builder_.branch(
        whole < depth, [&] { return step(whole, most, first_lanes(depth - whole)); },
        [&] { return Vals(most); });
  }

  SixRows six_rows(std::size_t start, std::size_t stride) {
    const Val first = field(start, Kind::pointer);
    return {first, first + field(stride) * 3, field(stride)};
  }

  /// What the flip adds to each row's sums. It gives their address.
  Val excess_of_rows() {
    const SixRows rows =
        six_rows(offsetof(MultiplyFrame, rows), offsetof(MultiplyFrame, row_stride));
    const Vals totals = totals_of(along_depth(MicroTile::rows, [&](Val k, Vals sums, Val mask) {
      for (std::int64_t row = 0; Val & sum : sums)
        add_product(sum, builder_.load(vector_, rows[row++] + k * tile_.element_bytes, mask),
                    top_bits());
      return sums;
    }));
    const Val address = builder_.local({vector_.kind, MicroTile::rows});
    for (std::int64_t row = 0; const Val& total : totals)
      builder_.store(total, address + row++ * tile_.element_bytes);
    return address;
  }

  /// Gives where to fetch next, and then the sums.
  Vals multiply_panel(std::int64_t vectors, Val panel, Val ahead, bool fetches) {
    using Frame = MultiplyFrame;
    const Val depth = field(offsetof(Frame, depth));
    const Val row_stride = field(offsetof(Frame, row_stride));
    const Val panel_step = field(offsetof(Frame, panel_step));
    const Val ahead_stride = field(offsetof(Frame, ahead_stride));
    const Val ahead_step = field(offsetof(Frame, ahead_step));
    const Val rows = field(offsetof(Frame, rows), Kind::pointer);
    Vals state = {rows, rows + row_stride * 3, panel, ahead + ahead_stride * 3, ahead};
    constexpr std::size_t first_sum = 5;
    state.resize(first_sum + static_cast<std::size_t>(MicroTile::rows * vectors), zero());
    const auto steps = [&](std::int64_t count) {
      return [&, count](Val, Vals now) {
        for (std::int64_t k = 0; k < count; ++k) {
          add_outer_product(
              {now[0] + k * tile_.element_bytes, now[1] + k * tile_.element_bytes, row_stride},
              std::exchange(now[2], now[2] + panel_step), std::span(now).subspan(first_sum));
          builder_.compiler_fence();  // There are no registers for the next step's loads.
        }
        for (const std::size_t i : {0U, 1U}) now[i] = now[i] + count * tile_.element_bytes;
        if (!fetches || count == 1) return now;
        for (std::int64_t row = 0; row < MicroTile::rows; ++row)
          builder_.prefetch(SixRows{now[4], now[3], ahead_stride}[row], 2);
        for (const std::size_t i : {3U, 4U}) now[i] = now[i] + ahead_step;
        return now;
      };
    };
    const Val whole = depth & -Frame::fetch_depth;
    state = builder_.count(builder_.index(0), whole, builder_.index(Frame::fetch_depth), state,
                           steps(Frame::fetch_depth));
    state = builder_.count(whole, depth, builder_.index(1), state, steps(1));
    return {state.begin() + first_sum - 1, state.end()};
  }

  void dot_tile(Val first_lane, std::int64_t lanes, Val excess) {
    using Frame = MultiplyFrame;
    const SixRows rows = six_rows(offsetof(Frame, rows), offsetof(Frame, row_stride));
    const SixRows ahead = six_rows(offsetof(Frame, ahead), offsetof(Frame, ahead_stride));
    const Val fetches = not_equal(field(offsetof(Frame, ahead)), 0) & equal(first_lane, 0);
    const Val ahead_step = field(offsetof(Frame, ahead_step));
    const Val lane_stride = field(offsetof(Frame, panel_step));
    const Val panel = field(offsetof(Frame, panel), Kind::pointer) + first_lane * lane_stride;
    const auto step = [&](Val k, Vals sums, Val mask) {
      const auto fetch = [&] {
        const Val offset =
            shift_unsigned(k, std::countr_zero<std::uint64_t>(Frame::fetch_depth)) * ahead_step;
        for (std::int64_t row = 0; row < MicroTile::rows; ++row)
          builder_.prefetch(ahead[row] + offset, 2);
      };
      if (!mask) builder_.when(fetches, fetch);
      Vals ys;
      for (std::int64_t lane = 0; lane < lanes; ++lane)
        ys.push_back(lanes_at(panel + lane_stride * lane + k * tile_.element_bytes, mask));
      auto sum = sums.begin();
      for (std::int64_t row = 0; row < MicroTile::rows; ++row) {
        const Val x = builder_.load(vector_, rows[row] + k * tile_.element_bytes, mask);
        for (const Val& y : ys) add_product(*sum++, x, y);
      }
      return sums;
    };
    Vals totals = totals_of(along_depth(MicroTile::rows * lanes, step));
    for (std::int64_t i = 0; excess && i < std::ssize(totals); ++i) {
      Val& total = totals[static_cast<std::size_t>(i)];
      total = total - builder_.load(total.type, excess + i / lanes * tile_.element_bytes);
    }
    store_tile(totals, lanes,
               field(offsetof(Frame, sums), Kind::pointer) + first_lane * tile_.element_bytes);
  }

  /// Each vector's sum, by halves. Two share a register as soon as they fit.
  Vals totals_of(const Vals& vectors) {
    Vals packed = vectors;
    for (unsigned half = vector_.lanes / 2; half > 0; half /= 2) {
      Vals next;
      for (std::size_t i = 0; i < packed.size(); i += 2) {
        const auto halves = [&](unsigned upper) {
          return builder_.shuffle(
              packed[i], packed[std::min(i + 1, packed.size() - 1)], vector_.lanes,
              [&](unsigned lane) { return lane / half * 2 * half + upper + lane % half; });
        };
        next.push_back(halves(0) + halves(half));
      }
      packed = std::move(next);
    }
    Vals totals;
    for (unsigned i = 0; i < vectors.size(); ++i)
      totals.push_back(builder_.extract(packed[i / vector_.lanes], i % vector_.lanes));
    return totals;
  }

  void add_outer_product(const SixRows& rows, Val panel, std::span<Val> sums) {
    Vals lanes(sums.size() / MicroTile::rows);
    for (std::int64_t i = 0; Val & vector : lanes) vector = lanes_at(panel + i++ * vector_bytes_);
    auto sum = sums.begin();
    for (std::int64_t row = 0; row < MicroTile::rows; ++row) {
      const Val x = broadcast(rows[row]);
      for (const Val& y : lanes) add_product(*sum++, x, y);
    }
  }

  void add_block(const Groups& groups, std::int64_t vectors, const SixRows& rows, Val panel,
                 const SixRows& sums) {
    const Type words = vector_.of(Kind::i32);
    const auto of_lanes = [&](Type type, Val k) {
      Vals all;
      for (std::int64_t i = 0; i < vectors; ++i)
        all.push_back(builder_.load(type, panel + (k * tile_.vectors + i) * vector_bytes_));
      return all;
    };
    const auto of_row = [&](Kind kind, std::int64_t row, Val k) {
      return builder_.splat(builder_.load({kind}, rows[row] + k * tile_.element_bytes),
                            words.lanes);
    };
    const Val end = builder_.index(groups.step_words());
    const Vals starts = groups.shifts_rows(builder_.target)
                            ? of_lanes(words, end + 1)
                            : Vals(static_cast<std::size_t>(vectors), builder_.integer(words, 0));
    Vals totals;
    for (std::int64_t row = 0; row < MicroTile::rows; ++row)
      totals.insert(totals.end(), starts.begin(), starts.end());
    const std::int64_t unrolled = std::gcd(groups.step_words(), 8);
    totals = builder_.count(builder_.index(0), end, builder_.index(unrolled), totals,
                            [&](Val k, Vals now) {
                              for (std::int64_t i = 0; i < unrolled; ++i) {
                                const Vals ys = of_lanes(words, k + i);
                                auto total = now.begin();
                                for (std::int64_t row = 0; row < MicroTile::rows; ++row) {
                                  const Val x = of_row(Kind::i32, row, k + i);
                                  for (const Val& y : ys) {
                                    *total = builder_.dot(groups.dot, *total, x, y, false);
                                    ++total;
                                  }
                                }
                                builder_.compiler_fence();
                              }
                              return now;
                            });
    const Vals scales = of_lanes(vector_, end);
    auto total = totals.begin();
    for (std::int64_t row = 0; row < MicroTile::rows; ++row) {
      const Val scale = of_row(Kind::f32, row, end);
      for (Val address = sums[row]; const Val& other : scales) {
        Val sum = builder_.load(vector_, address);
        add_term(sum, convert(*total++, Kind::f32) * other, scale);
        builder_.store(sum, std::exchange(address, address + vector_bytes_));
      }
    }
  }

  void store_tile(const Vals& sums, std::int64_t vectors, Val first) {
    const Val stride = field(offsetof(MultiplyFrame, sum_stride));
    const std::int64_t bytes = sums[0].type.lanes == 0 ? tile_.element_bytes : vector_bytes_;
    Vals addresses;
    for (std::int64_t i = 0; i < std::ssize(sums); ++i)
      addresses.push_back(first + stride * (i / vectors) + i % vectors * bytes);
    store_sums(sums, addresses, field(offsetof(MultiplyFrame, adds)));
  }

  const Tiling& tiling_;
};

}  // namespace

void emit_routines(Builder& builder, const ir::Products& products, const Tiling& tiling) {
  Routines routines(builder, products, tiling);
  routines.add_piece(routine::epilogue, products.epilogue, tiling.epilogue);
  for (std::size_t i = 0; i < products.factors.size(); ++i) {
    const auto add = [&](std::int64_t number, const std::function<void(Body&)>& nest) {
      routines.add_piece(number, products.factors[i], tiling.factors[i].schedule, nest);
    };
    const std::int64_t own = routine::first_factor + static_cast<std::int64_t>(i);
    if (!tiling.goes_by_groups(i)) {
      add(own, emit_resident_rows);
    } else if (tiling.has_steps()) {
      add(own, [&](Body& body) { emit_steps(body, *tiling.groups, i, tiling.is_in_lanes[i]); });
    } else if (!tiling.unpacks_into_dots) {
      add(own, [&](Body& body) { emit_unpacking(body, *tiling.groups, i); });
    }
    for (std::int64_t dots = 1; !tiling.is_in_lanes[i] && dots <= Groups::most_dots; ++dots) {
      if ((dot_counts(tiling) >> dots & 1) != 0)
        add(routine::dots_of(i, dots),
            [&](Body& body) { emit_group_dots(body, *tiling.groups, i, dots); });
    }
  }
  if (tiling.takes_dots) routines.add(routine::multiply, [&] { routines.dots(); });
  if (!tiling.unpacks_into_dots) {
    for (std::int64_t vectors = 1; !tiling.takes_dots && vectors <= tiling.tile.vectors;
         ++vectors) {
      routines.add(routine::multiply + vectors - 1, [&] {
        tiling.has_steps() ? routines.multiply_steps(*tiling.groups, vectors)
                           : routines.multiply(vectors);
      });
    }
    routines.add_transpose();
    routines.add(routine::pack, [&] { routines.pack(); });
  }
  builder.finish();
}

}  // namespace kfuse::jit::cpu

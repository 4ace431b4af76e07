#include "jit/cpu/convolution/kernels.hpp"

#include "jit/cpu/codegen/dtypes.hpp"
#include "jit/cpu/codegen/math.hpp"
#include "jit/cpu/product/emitter.hpp"

#include <utility>

namespace kfuse::jit::cpu {
namespace {

// Winograd's polynomials are evaluated at 0, at these two and their negatives, and at infinity.
// They give about a third of the error of the usual 1 and 2, and their powers are exact.
constexpr double near_point = 0.625;
constexpr double far_point = 1.5;
constexpr double near_square = near_point * near_point;
constexpr double far_square = far_point * far_point;

/// x * factor + y
Val scaled_onto(Val x, double factor, Val y) { return math::multiply_add(x, x.like(factor), y); }

Vals image_points(const Vals& x) {
  const auto end = [&](std::size_t i) {
    return scaled_onto(x[i], near_square * far_square,
                       scaled_onto(x[i + 2], -near_square - far_square, x[i + 4]));
  };
  Vals points = {end(0)};
  for (const auto& [point, other] : {std::pair(near_point, far_square), {far_point, near_square}}) {
    const Val even = scaled_onto(x[2], -other, x[4]);
    const Val odd = scaled_onto(x[1], -other, x[3]);
    for (const double sign : {1, -1}) points.push_back(scaled_onto(odd, sign * point, even));
  }
  points.push_back(end(1));
  return points;
}

Vals weight_points(const Vals& w) {
  Vals points = {w[0] * (1 / (near_square * far_square))};
  for (const auto& [point, other] : {std::pair(near_point, far_square), {far_point, near_square}}) {
    const double scale = 1 / (2 * point * point * (point * point - other));
    const Val even = scaled_onto(w[2], scale * point * point, w[0] * scale);
    for (const double sign : {1, -1})
      points.push_back(scaled_onto(w[1], sign * scale * point, even));
  }
  points.push_back(w[2]);
  return points;
}

Vals tile_from_points(const Vals& m) {
  const Val near_even = m[1] + m[2];
  const Val near_odd = m[1] - m[2];
  const Val far_even = m[3] + m[4];
  const Val far_odd = m[3] - m[4];
  return {m[0] + near_even + far_even, scaled_onto(near_odd, near_point, far_odd * far_point),
          scaled_onto(near_even, near_square, far_even * far_square),
          scaled_onto(near_odd, near_square * near_point,
                      scaled_onto(far_odd, far_square * far_point, m[5]))};
}

class TabledRoutines : public RoutineEmitter {
 public:
  using RoutineEmitter::RoutineEmitter;

  void multiply(std::int64_t vectors, std::int64_t height, bool rows_are_vectors) {
    using Frame = TabledFrame;
    const Val table = field(offsetof(Frame, row_table), Kind::pointer);
    builder_.count(
        builder_.index(0), field(offsetof(Frame, row_count)), builder_.index(height), [&](Val row) {
          const auto places = [&](std::size_t base, std::size_t member) {
            Vals all;
            const Val entries = table + row * sizeof(Offsets) + member;
            for (std::int64_t i = 0; i < height; ++i)
              all.push_back(field(base, Kind::pointer) + entry(entries + i * entry_bytes));
            return all;
          };
          Vals sums = add_up(places(offsetof(Frame, rows), offsetof(Offsets, a)), vectors,
                             rows_are_vectors);
          Vals addresses;
          for (const Val& first : places(offsetof(Frame, sums), offsetof(Offsets, b))) {
            for (std::int64_t i = 0; i < vectors; ++i)
              addresses.push_back(first + i * vector_bytes_);
          }
          // Every load comes before the stores, since the last rows may be the same one.
          store_sums(std::move(sums), addresses, field(offsetof(Frame, adds)));
        });
  }

  void transform(std::size_t side, Vals (*along_one_axis)(const Vals&), bool checks) {
    using Frame = TransformFrame;
    const Val table = field(offsetof(Frame, table), Kind::pointer);
    const Val lane_bytes = field(offsetof(Frame, lanes)) * tile_.element_bytes;
    // It stays zero for as long as all that it is multiplied by is finite.
    const Vals zeros = builder_.count(
        table, table + field(offsetof(Frame, count)) * entry_bytes, builder_.index(entry_bytes),
        {zero()}, [&](Val at, const Vals& so_far) {
          const Val from = field(offsetof(Frame, from), Kind::pointer) + entry(at);
          const Val to =
              field(offsetof(Frame, to), Kind::pointer) + entry(at + offsetof(Offsets, b));
          return builder_.count(builder_.index(0), lane_bytes, builder_.index(vector_bytes_),
                                so_far, [&](Val lane, const Vals& check) {
                                  const Val sum = transform_square(from + lane, to + lane, side,
                                                                   along_one_axis, checks);
                                  return Vals{checks ? check[0] + sum * 0 : check[0]};
                                });
        });
    if (!checks) return;
    builder_.when(any_lane(is_nan(zeros[0])), [&] {
      builder_.store(builder_.index(1), field(offsetof(Frame, is_not_finite), Kind::pointer));
    });
  }

 private:
  static constexpr std::int64_t entry_bytes = sizeof(Offsets);

  Val entry(Val address) { return builder_.load({}, address); }

  void fetch_some() {
    using Frame = TabledFrame;
    const Val run = builder_.frame() + offsetof(Frame, ahead);
    const Val done = builder_.frame() + offsetof(Frame, ahead_done);
    const Val left = builder_.frame() + offsetof(Frame, ahead_lines);
    const Val lines = at_most(field(offsetof(Frame, ahead_share)), entry(left));
    builder_.store(entry(left) - lines, left);
    const Vals after = builder_.count(
        builder_.index(0), lines, builder_.index(1),
        {builder_.load({Kind::pointer}, run), entry(done)}, [&](Val, const Vals& at) {
          builder_.prefetch(builder_.load({Kind::pointer}, at[0]) + at[1], 2);
          const Val next = at[1] + cache_line;
          const Val goes_on = next < entry(at[0] + offsetof(Frame::Run, bytes));
          return Vals{builder_.select(goes_on, at[0], at[0] + sizeof(Frame::Run)),
                      select(goes_on, next, 0)};
        });
    builder_.store(after[0], run);
    builder_.store(after[1], done);
  }

  Vals add_up(const Vals& rows, std::int64_t vectors, bool rows_are_vectors) {
    const Val table = field(offsetof(TabledFrame, depth_table), Kind::pointer);
    const Val end = table + field(offsetof(TabledFrame, depth_count)) * entry_bytes;
    const Vals zeros(rows.size() * static_cast<std::size_t>(vectors), zero());
    if (rows_are_vectors) return add_terms(table, end, rows, zeros, true);
    constexpr std::int64_t stretch = TabledFrame::fetch_depth * entry_bytes;
    return builder_.count(table, end, builder_.index(stretch), zeros,
                          [&](Val at, const Vals& sums) {
                            fetch_some();
                            return add_terms(at, at_most(at + stretch, end), rows, sums, false);
                          });
  }

  Vals add_terms(Val first, Val end, const Vals& rows, const Vals& so_far, bool rows_are_vectors) {
    const std::int64_t vectors = std::ssize(so_far) / std::ssize(rows);
    const Val panel = field(offsetof(TabledFrame, panel), Kind::pointer);
    return builder_.count(first, end, builder_.index(entry_bytes), so_far, [&](Val at, Vals sums) {
      const Val along_rows = entry(at);
      const Val lanes = panel + entry(at + offsetof(Offsets, b));
      Vals ys;
      for (std::int64_t i = 0; i < vectors; ++i)
        ys.push_back(builder_.load(vector_, lanes + i * vector_bytes_));
      auto sum = sums.begin();
      for (const Val& row : rows) {
        const Val x = rows_are_vectors ? Val{} : broadcast(row + along_rows);
        for (std::int64_t i = 0; const Val& y : ys)
          add_term(*sum++, x ? x : builder_.load(vector_, row + along_rows + i++ * vector_bytes_),
                   y);
      }
      return sums;
    });
  }

  /// Returns the sum of the results, if it is asked to.
  Val transform_square(Val from, Val to, std::size_t side, Vals (*along_one_axis)(const Vals&),
                       bool adds_up) {
    const auto stride = [&](std::size_t square, std::size_t axis) {
      return field(square + offsetof(TransformFrame::Square, strides) + 8 * axis);
    };
    const std::array down = {stride(offsetof(TransformFrame, from), 0),
                             stride(offsetof(TransformFrame, to), 0)};
    const std::array across = {stride(offsetof(TransformFrame, from), 1),
                               stride(offsetof(TransformFrame, to), 1)};
    std::vector<Vals> columns;
    for (std::size_t column = 0; column < side; ++column, from = from + across[0]) {
      Vals given;
      for (Val address = from; given.size() < side; address = address + down[0])
        given.push_back(builder_.load(vector_, address));
      columns.push_back(along_one_axis(given));
    }
    Val total = zero();
    for (std::size_t row = 0; row < columns[0].size(); ++row, to = to + down[1]) {
      Vals given;
      for (const Vals& column : columns) given.push_back(column[row]);
      for (Val address = to; const Val& value : along_one_axis(given)) {
        builder_.store(value, std::exchange(address, address + across[1]));
        if (adds_up) total = total + value;
      }
    }
    return total;
  }
};

}  // namespace

void emit_convolution(Builder& builder, const ir::Products& products, const Form& form) {
  TabledRoutines routines(builder, products, form.tile);
  for (std::int64_t vectors = 1; vectors <= form.tile.vectors; ++vectors) {
    if ((form.vector_counts() >> vectors & 1) == 0) continue;
    routines.add(routine::multiply + vectors - 1,
                 [&] { routines.multiply(vectors, form.height(vectors), form.rows_are_vectors); });
  }
  routines.add_piece(routine::epilogue, products.epilogue, form.result.schedule);
  routines.add_piece(routine::image, products.image, form.image.schedule);
  routines.add_piece(routine::weights, *form.weights.piece, form.weights.schedule);
  using enum RoutineEmitter::Ends;
  if (form.turns()) routines.add_transpose(form.turns_beside_padding() ? exact : loose);
  if (form.winograd) {
    routines.add(routine::transform_image,
                 [&] { routines.transform(Winograd::points, image_points, false); });
    routines.add(routine::transform_weights,
                 [&] { routines.transform(Winograd::taps, weight_points, false); });
    routines.add(routine::transform_sums,
                 [&] { routines.transform(Winograd::points, tile_from_points, true); });
  }
  builder.finish();
}

}  // namespace kfuse::jit::cpu

#pragma once

// Where the planner and the back ends meet. A Kernel says what to compute at each point of an
// iteration domain. Its Arguments give that domain and the index maps, so a Kernel holds no size,
// stride or scalar, and no loops.

#include "ir/op.hpp"
#include "ir/tuning.hpp"

#include <kfuse/dtype.hpp>

#include <array>
#include <cstdint>
#include <memory>
#include <ranges>
#include <string>
#include <vector>

namespace kfuse::ir {

using ValueId = std::int32_t;
inline constexpr ValueId no_value = -1;

/// One instruction. A value of a 16-bit float dtype is held as a float32 that has been rounded to
/// it, so such values and float32 values mix freely as operands. No value is complex: lowering
/// makes two floats of one.
///
///   param                 `Arguments::params[slot]`
///   index                 the value of index map `slot` at this point, as int64
///   load(offset, mask)    the element at map `slot` plus `offset`; zero where `mask` is false
///   store(value)          writes the element at map `slot`
///   check(bad, i, n)      where `bad` holds, reports that index `i` is outside an extent of `n`
///   scatter(value, offset, mask), scatter_add
///                         where `mask` holds, changes the element at map `slot` plus `offset`
///   argsort(value, count, descending)
///                         over the one reduced dimension: writes the positions of the first
///                         `count` values in order, at the first `count` points of map `slot`
///   column_sum(value)     writes at map `slot` the sum over all but the one reduced dimension
///   sum, prod, max, min   over all the reduced dimensions
///   running_sum, running_prod
///                         over the one reduced dimension, up to and including this point
///   multiply_add(a, b, c) a * b + c, rounded once or twice; likewise a * b - c and c - a * b
///   product_term(a, b)    a * b, which need not be rounded before a sum takes it in
///   in_image(place, extent, also)
///                         whether `also` holds, and a convolution's place is from 0 up to `extent`
///   window_shift(place, divisor)
///                         what to add to the place to divide it, rounding down
///   exp_nonpositive       exp of a number <= 0 or NaN; may give 0 for a subnormal result
///   any elementwise op    with operands of one compute type, but for `where` and `astype`
struct Instruction {
  Op op = Op::param;
  DType dtype = DType::float32;
  std::uint16_t slot = 0;
  std::array<ValueId, 3> args = {no_value, no_value, no_value};

  [[nodiscard]] bool writes() const {
    return op == Op::store || op == Op::column_sum || places(op);
  }
  [[nodiscard]] bool has_access() const { return op == Op::load || op == Op::index || writes(); }
  /// The args that are present.
  [[nodiscard]] auto operands() const {
    return std::views::filter(args, [](ValueId arg) { return arg != no_value; });
  }

  auto operator<=>(const Instruction&) const = default;
};
static_assert(sizeof(Instruction) == 16, "it is compared as bytes, so it must have no padding");

/// What is fixed about an index map. Each is used by one instruction.
struct Access {
  Op op = Op::load;
  DType dtype = DType::float32;
  /// Whether it does not move along the reduced dimensions. False if there are none.
  bool per_row = false;
  bool plain = true;  ///< It has no offset and no mask.
};

struct Products;

/// A store may land exactly on what a load reads at the same point, so a back end must finish all
/// reads of a point before it writes there.
struct Kernel {
  std::vector<Access> accesses;
  std::vector<Instruction> body;  ///< Operands come before their users.
  /// What its code is called, for the tools that list it. An identifier.
  std::string symbol;
  bool is_pipelined = false;  ///< What it stores should stay in the cache.
  bool has_twins = false;     ///< Many like it run side by side, and could share a launch.

  // These follow from the accesses and the body.
  std::size_t param_count = 0;
  bool has_reduction = false;
  bool has_checks = false;
  bool has_scatter = false;
  bool has_sort = false;
  std::vector<std::size_t> column_sums;  ///< Their accesses.
  bool is_ordered = false;     ///< The points along the reduced dimensions must be taken in order.
  std::size_t pass_count = 1;  ///< See `find_sweeps`.
  std::size_t online_pass_count = 1;  ///< See `fold_online`.
  std::size_t split_pass_count = 1;   ///< See `with_scan_totals`.
  bool ends_with_row_work = false;    ///< Whether anything is left to do after the last pass.
  /// The most 32-bit words per point that a pass has from earlier ones. See `find_kept`.
  std::int64_t kept_words = 0;
  std::int64_t held_words = 1;               ///< The same, with those that it loads.
  std::shared_ptr<const Products> products;  ///< Its pieces, if it has that form.
  std::int64_t cost = 0;                     ///< Vector instructions per point, roughly.

  const Instruction& operator[](ValueId id) const { return body[static_cast<std::size_t>(id)]; }
  [[nodiscard]] ValueId size() const { return static_cast<ValueId>(body.size()); }
  /// Whether its loops must run along the reduced dimension, and take all of that in one task.
  [[nodiscard]] bool needs_whole_rows() const { return has_sort || !column_sums.empty(); }
  /// Bytes that are equal for two kernels only if the kernels are.
  [[nodiscard]] std::string key() const;
  [[nodiscard]] std::string to_string() const;
};

inline constexpr std::size_t max_dimensions = 16;
inline constexpr std::size_t no_dimension = SIZE_MAX;

/// An affine function of the domain: in bytes from address 0 for a load or a store, and in plain
/// units for an index.
struct IndexMap {
  std::int64_t base;
  std::array<std::int64_t, max_dimensions> strides;
};

struct Dimension {
  std::int64_t extent = 1;
  bool reduced = false;
};

struct Arguments {
  std::vector<Dimension> domain;
  std::vector<IndexMap> maps;  ///< One per Access.
  std::vector<std::int64_t> params;
  Tuning tuning = {};

  /// Orders the dimensions from the largest memory stride to the smallest, and joins neighbours
  /// that every map walks as one. Reduced dimensions stay apart from the others.
  void simplify(const Kernel& kernel);
  /// Leaves only position 0 of a dimension.
  void drop(std::size_t dimension);
};

/// An access of one kernel of a pipeline.
struct Use {
  std::size_t stage;
  std::size_t access;
};

/// Where a `check` leaves its report.
struct IndexFault {
  std::int64_t raised = 0;
  std::int64_t index = 0;
  std::int64_t extent = 0;
};

}  // namespace kfuse::ir

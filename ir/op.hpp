#pragma once

// The op table: everything that the passes need to know about an op is in its row.

#include <kfuse/detail/op_lists.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace kfuse::ir {

enum class OpKind : std::uint8_t {
  memory,  ///< A value that is in memory whatever the plan: an input or an external result.
  source,  ///< Computed from its own position.
  view,    ///< Its operand under other indices.
  elementwise,
  reduction,   ///< Shrinks some axes.
  normalizer,  ///< Reduces over some axes, and gives a result for every element.
  indexing,    ///< Picks each element from one of its operands.
  scatter,     ///< Changes the elements that indices name, in order.
  sort,        ///< Gives the positions of a row's elements, in order of their values.
  external,
  kernel_only,  ///< Appears in a Kernel, never in a Graph.
};

/// Which dtypes an op takes, and what it gives.
enum class TypeRule : std::uint8_t {
  any,      ///< Any dtype; the result has the promoted one.
  numeric,  ///< The same, but not bool.
  bits,     ///< Bool or integers.
  integer,
  to_float,  ///< Bool and integers are computed as float32.
  float_only,
  compare,   ///< Any dtype; gives bool.
  logical,   ///< Operands are converted to bool.
  widen,     ///< Bool and integers are computed as int64.
  position,  ///< Any dtype; gives int64.
};

#define KFUSE_OTHER_OP(id, rule, cost, name) KFUSE_OP(id, name, elementwise, rule, cost)
#define KFUSE_PLAIN_OP(id, rule, cost, ...) KFUSE_OTHER_OP(id, rule, cost, #id)

// KFUSE_OP(enumerator, name shown to users, kind, type rule, cost in vector instructions)
#define KFUSE_OPS                                                              \
  KFUSE_OP(input, "input", memory, any, 0)                                     \
  KFUSE_OP(external_result, "result", memory, any, 0)                          \
  KFUSE_OP(external, "external", external, any, 0)                             \
  KFUSE_OP(full, "full", source, any, 0)                                       \
  KFUSE_OP(arange, "arange", source, numeric, 0)                               \
  KFUSE_OP(permute, "permute_dims", view, any, 0)                              \
  KFUSE_OP(broadcast, "broadcast_to", view, any, 0)                            \
  KFUSE_OP(split, "reshape", view, any, 0)                                     \
  KFUSE_OP(merge, "reshape", view, any, 0)                                     \
  KFUSE_OP(slice, "slice", view, any, 0)                                       \
  KFUSE_OP(contiguous, "contiguous", view, any, 0)                             \
  KFUSE_OP(concat, "concat", indexing, any, 2)                                 \
  KFUSE_OP(slice_update, "slice_update", indexing, any, 2)                     \
  KFUSE_OP(take, "take", indexing, any, 4)                                     \
  KFUSE_OP(take_along_axis, "take_along_axis", indexing, any, 4)               \
  KFUSE_OP(write, "write", indexing, any, 0)                                   \
  KFUSE_ELEMENTWISE_OPS(KFUSE_PLAIN_OP, KFUSE_PLAIN_OP, KFUSE_OTHER_OP)        \
  KFUSE_OP(sum, "sum", reduction, widen, 1)                                    \
  KFUSE_OP(prod, "prod", reduction, widen, 1)                                  \
  KFUSE_OP(max, "max", reduction, any, 3)                                      \
  KFUSE_OP(min, "min", reduction, any, 3)                                      \
  KFUSE_OP(mean, "mean", reduction, float_only, 1)                             \
  KFUSE_OP(var, "var", reduction, float_only, 4)                               \
  KFUSE_OP(any, "any", reduction, logical, 1)                                  \
  KFUSE_OP(all, "all", reduction, logical, 1)                                  \
  KFUSE_OP(argmax, "argmax", reduction, position, 8)                           \
  KFUSE_OP(argmin, "argmin", reduction, position, 8)                           \
  KFUSE_OP(softmax, "softmax", normalizer, float_only, 20)                     \
  KFUSE_OP(log_softmax, "log_softmax", normalizer, float_only, 20)             \
  KFUSE_OP(layer_norm, "layer_norm", normalizer, float_only, 7)                \
  KFUSE_OP(rms_norm, "rms_norm", normalizer, float_only, 4)                    \
  KFUSE_OP(param, "param", kernel_only, any, 0)                                \
  KFUSE_OP(index, "index", kernel_only, any, 2)                                \
  KFUSE_OP(load, "load", kernel_only, any, 1)                                  \
  KFUSE_OP(store, "store", kernel_only, any, 1)                                \
  KFUSE_OP(check, "check", kernel_only, any, 2)                                \
  KFUSE_OP(exp_nonpositive, "exp_nonpositive", kernel_only, float_only, 14)    \
  KFUSE_OP(multiply_add, "multiply_add", kernel_only, float_only, 1)           \
  KFUSE_OP(multiply_subtract, "multiply_subtract", kernel_only, float_only, 1) \
  KFUSE_OP(subtract_product, "subtract_product", kernel_only, float_only, 1)   \
  KFUSE_OP(running_sum, "running_sum", kernel_only, any, 12)                   \
  KFUSE_OP(running_prod, "running_prod", kernel_only, any, 12)                 \
  KFUSE_OP(cumulative_sum, "cumulative_sum", normalizer, widen, 12)            \
  KFUSE_OP(cumulative_prod, "cumulative_prod", normalizer, widen, 12)          \
  KFUSE_OP(window, "sliding_window", view, any, 0)                             \
  KFUSE_OP(scatter, "scatter", scatter, any, 4)                                \
  KFUSE_OP(scatter_add, "scatter_add", scatter, numeric, 4)                    \
  KFUSE_OP(philox, "random_bits", elementwise, integer, 160)                   \
  KFUSE_OP(argsort, "argsort", sort, position, 200)                            \
  KFUSE_OP(matmul, "matmul", reduction, numeric, 2)                            \
  KFUSE_OP(product_term, "product_term", kernel_only, numeric, 1)              \
  KFUSE_OP(column_sum, "column_sum", kernel_only, float_only, 3)               \
  KFUSE_OP(conv, "conv", reduction, numeric, 2)                                \
  KFUSE_OP(in_image, "in_image", kernel_only, compare, 2)                      \
  KFUSE_OP(window_shift, "window_shift", kernel_only, integer, 20)

enum class Op : std::uint8_t {
#define KFUSE_OP(id, name, kind, rule, cost) id,
  KFUSE_OPS
#undef KFUSE_OP
};

struct OpInfo {
  std::string_view name;
  OpKind kind;
  TypeRule rule;
  int cost;
};

inline constexpr std::array op_table = {
#define KFUSE_OP(id, name, kind, rule, cost) OpInfo{name, OpKind::kind, TypeRule::rule, cost},
    KFUSE_OPS
#undef KFUSE_OP
};

constexpr const OpInfo& info(Op op) { return op_table[static_cast<std::size_t>(op)]; }
constexpr OpKind kind_of(Op op) { return info(op).kind; }
constexpr bool is_view(Op op) { return kind_of(op) == OpKind::view; }
/// Views and sources cost nothing to repeat, so every kernel that needs one has its own copy.
constexpr bool is_free(Op op) { return is_view(op) || kind_of(op) == OpKind::source; }
constexpr bool reduces(Op op) {
  return kind_of(op) == OpKind::reduction || kind_of(op) == OpKind::normalizer;
}
constexpr bool is_product(Op op) { return op == Op::matmul || op == Op::conv; }
constexpr bool is_scan(Op op) { return op == Op::cumulative_sum || op == Op::cumulative_prod; }
/// What a scan is in a Kernel.
constexpr bool is_running(Op op) { return op == Op::running_sum || op == Op::running_prod; }
constexpr bool scatters(Op op) { return kind_of(op) == OpKind::scatter; }
/// It chooses where each value goes, so no op after it can be in its kernel.
constexpr bool places(Op op) { return scatters(op) || kind_of(op) == OpKind::sort; }
/// Whether an op that computes has a meaning for complex numbers. Those that only move elements do.
constexpr bool takes_complex(Op op) {
  using enum Op;
  constexpr std::array ops = {add,
                              subtract,
                              multiply,
                              divide,
                              pow,
                              negative,
                              abs,
                              sign,
                              square,
                              cube,
                              reciprocal,
                              round,
                              equal,
                              not_equal,
                              isnan,
                              isinf,
                              isfinite,
                              where,
                              exp,
                              expm1,
                              log,
                              log1p,
                              log2,
                              log10,
                              sqrt,
                              sin,
                              cos,
                              tan,
                              asin,
                              acos,
                              atan,
                              sinh,
                              cosh,
                              tanh,
                              asinh,
                              acosh,
                              atanh,
                              real,
                              imag,
                              conj,
                              sum,
                              mean,
                              cumulative_sum,
                              matmul,
                              scatter,
                              scatter_add};
  return std::ranges::count(ops, op) > 0 || info(op).rule == TypeRule::logical;
}
/// From this cost on, computing a value is dearer than reading it back from memory.
inline constexpr int least_costly = 14;
constexpr bool is_costly(Op op) { return info(op).cost >= least_costly; }

}  // namespace kfuse::ir

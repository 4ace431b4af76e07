#pragma once

// The op table: everything that the passes need to know about an op is in its row.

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
  normalizer,  ///< Reduces over some axes and applies the result to every element.
  indexing,    ///< Picks each element from one of its operands.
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

// X(enumerator, name shown to users, kind, type rule, cost in vector instructions)
#define KFUSE_OPS(X)                                                     \
  X(input, "input", memory, any, 0)                                      \
  X(external_result, "result", memory, any, 0)                           \
  X(external, "external", external, any, 0)                              \
  X(full, "full", source, any, 0)                                        \
  X(arange, "arange", source, numeric, 0)                                \
  X(permute, "permute_dims", view, any, 0)                               \
  X(broadcast, "broadcast_to", view, any, 0)                             \
  X(split, "reshape", view, any, 0)                                      \
  X(merge, "reshape", view, any, 0)                                      \
  X(slice, "slice", view, any, 0)                                        \
  X(contiguous, "contiguous", view, any, 0)                              \
  X(concat, "concat", indexing, any, 2)                                  \
  X(slice_update, "slice_update", indexing, any, 2)                      \
  X(take, "take", indexing, any, 4)                                      \
  X(take_along_axis, "take_along_axis", indexing, any, 4)                \
  X(write, "write", indexing, any, 0)                                    \
  X(add, "add", elementwise, any, 1)                                     \
  X(subtract, "subtract", elementwise, numeric, 1)                       \
  X(multiply, "multiply", elementwise, any, 1)                           \
  X(divide, "divide", elementwise, to_float, 4)                          \
  X(floor_divide, "floor_divide", elementwise, numeric, 60)              \
  X(remainder, "remainder", elementwise, numeric, 60)                    \
  X(pow, "pow", elementwise, numeric, 100)                               \
  X(minimum, "minimum", elementwise, any, 3)                             \
  X(maximum, "maximum", elementwise, any, 3)                             \
  X(clip, "clip", elementwise, any, 6)                                   \
  X(negative, "negative", elementwise, numeric, 1)                       \
  X(abs, "abs", elementwise, numeric, 1)                                 \
  X(sign, "sign", elementwise, numeric, 4)                               \
  X(square, "square", elementwise, numeric, 1)                           \
  X(cube, "cube", elementwise, numeric, 2)                               \
  X(reciprocal, "reciprocal", elementwise, to_float, 4)                  \
  X(floor, "floor", elementwise, numeric, 1)                             \
  X(ceil, "ceil", elementwise, numeric, 1)                               \
  X(trunc, "trunc", elementwise, numeric, 1)                             \
  X(round, "round", elementwise, numeric, 1)                             \
  X(equal, "equal", elementwise, compare, 1)                             \
  X(not_equal, "not_equal", elementwise, compare, 1)                     \
  X(less, "less", elementwise, compare, 1)                               \
  X(less_equal, "less_equal", elementwise, compare, 1)                   \
  X(greater, "greater", elementwise, compare, 1)                         \
  X(greater_equal, "greater_equal", elementwise, compare, 1)             \
  X(logical_and, "logical_and", elementwise, logical, 1)                 \
  X(logical_or, "logical_or", elementwise, logical, 1)                   \
  X(logical_xor, "logical_xor", elementwise, logical, 1)                 \
  X(logical_not, "logical_not", elementwise, logical, 1)                 \
  X(bitwise_and, "bitwise_and", elementwise, bits, 1)                    \
  X(bitwise_or, "bitwise_or", elementwise, bits, 1)                      \
  X(bitwise_xor, "bitwise_xor", elementwise, bits, 1)                    \
  X(bitwise_invert, "bitwise_invert", elementwise, bits, 1)              \
  X(bitwise_left_shift, "bitwise_left_shift", elementwise, integer, 2)   \
  X(bitwise_right_shift, "bitwise_right_shift", elementwise, integer, 2) \
  X(isnan, "isnan", elementwise, compare, 1)                             \
  X(isinf, "isinf", elementwise, compare, 2)                             \
  X(isfinite, "isfinite", elementwise, compare, 2)                       \
  X(where, "where", elementwise, any, 1)                                 \
  X(astype, "astype", elementwise, any, 1)                               \
  X(exp, "exp", elementwise, to_float, 20)                               \
  X(expm1, "expm1", elementwise, to_float, 40)                           \
  X(log, "log", elementwise, to_float, 25)                               \
  X(log1p, "log1p", elementwise, to_float, 35)                           \
  X(sqrt, "sqrt", elementwise, to_float, 5)                              \
  X(rsqrt, "rsqrt", elementwise, to_float, 9)                            \
  X(sin, "sin", elementwise, to_float, 60)                               \
  X(cos, "cos", elementwise, to_float, 60)                               \
  X(tanh, "tanh", elementwise, to_float, 24)                             \
  X(erf, "erf", elementwise, to_float, 32)                               \
  X(sigmoid, "sigmoid", elementwise, to_float, 20)                       \
  X(relu, "relu", elementwise, numeric, 1)                               \
  X(silu, "silu", elementwise, to_float, 20)                             \
  X(gelu, "gelu", elementwise, to_float, 28)                             \
  X(gelu_tanh, "gelu", elementwise, to_float, 22)                        \
  X(softplus, "softplus", elementwise, to_float, 55)                     \
  X(sum, "sum", reduction, widen, 1)                                     \
  X(prod, "prod", reduction, widen, 1)                                   \
  X(max, "max", reduction, any, 3)                                       \
  X(min, "min", reduction, any, 3)                                       \
  X(mean, "mean", reduction, float_only, 1)                              \
  X(var, "var", reduction, float_only, 4)                                \
  X(any, "any", reduction, logical, 1)                                   \
  X(all, "all", reduction, logical, 1)                                   \
  X(argmax, "argmax", reduction, position, 8)                            \
  X(argmin, "argmin", reduction, position, 8)                            \
  X(softmax, "softmax", normalizer, float_only, 20)                      \
  X(log_softmax, "log_softmax", normalizer, float_only, 20)              \
  X(layer_norm, "layer_norm", normalizer, float_only, 7)                 \
  X(rms_norm, "rms_norm", normalizer, float_only, 4)                     \
  X(param, "param", kernel_only, any, 0)                                 \
  X(index, "index", kernel_only, any, 2)                                 \
  X(load, "load", kernel_only, any, 1)                                   \
  X(store, "store", kernel_only, any, 1)                                 \
  X(check, "check", kernel_only, any, 2)                                 \
  X(exp_nonpositive, "exp_nonpositive", kernel_only, float_only, 14)

enum class Op : std::uint8_t {
#define KFUSE_ENUMERATOR(id, name, kind, rule, cost) id,
  KFUSE_OPS(KFUSE_ENUMERATOR)
#undef KFUSE_ENUMERATOR
};

struct OpInfo {
  std::string_view name;
  OpKind kind;
  TypeRule rule;
  int cost;
};

inline constexpr std::array op_table = {
#define KFUSE_ROW(id, name, kind, rule, cost) OpInfo{name, OpKind::kind, TypeRule::rule, cost},
    KFUSE_OPS(KFUSE_ROW)
#undef KFUSE_ROW
};

constexpr const OpInfo& info(Op op) { return op_table[static_cast<std::size_t>(op)]; }
constexpr OpKind kind_of(Op op) { return info(op).kind; }
constexpr bool is_view(Op op) { return kind_of(op) == OpKind::view; }
/// Views and sources cost nothing to repeat, so every kernel that needs one has its own copy.
constexpr bool is_free(Op op) { return is_view(op) || kind_of(op) == OpKind::source; }
constexpr bool reduces(Op op) {
  return kind_of(op) == OpKind::reduction || kind_of(op) == OpKind::normalizer;
}
/// Dearer than reading the result back from memory.
constexpr bool is_costly(Op op) { return info(op).cost >= 14; }

}  // namespace kfuse::ir

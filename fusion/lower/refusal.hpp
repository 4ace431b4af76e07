#pragma once

#include <cstdint>
#include <string_view>

namespace kfuse::fusion {

/// Why ops are not in one kernel.
enum class Refusal : std::uint8_t {
  // Forbidden by the config.
  disabled,
  op_limit,
  too_few_ops,
  past_reduction,
  // Not legal.
  external,
  cycle,
  distance,
  reduction_axes,
  output_shape,
  reshape,
  wide_concat,
  placing,
  product,
  copied,
  // Legal, but slower.
  recompute,
  costly_broadcast,
  costly_passes,
  no_saving,
  full_kernel,
  cut,
  first_state,
  lingers,
};

constexpr std::string_view describe(Refusal refusal) {
  switch (refusal) {
    case Refusal::disabled: return "fusion is disabled";
    case Refusal::op_limit: return "the kernel would have more than max_fusion_ops ops";
    case Refusal::too_few_ops: return "the group has fewer than min_fusion_ops ops";
    case Refusal::past_reduction:
      return "detect_advanced_patterns is off, so nothing fuses past a reduction";
    case Refusal::external: return "an external op is computed by the host";
    case Refusal::cycle: return "another step has to run between the two";
    case Refusal::distance:
      return "too many ops lie between the two to tell whether one must run there";
    case Refusal::reduction_axes:
      return "the reduction is not over the axes that the rest of the kernel reduces or spreads "
             "along";
    case Refusal::output_shape:
      return "a stored value does not have the shape of the kernel's domain";
    case Refusal::reshape: return "the reshape cannot be written in the kernel's indices";
    case Refusal::wide_concat: return "a concat of many tensors is copied piece by piece";
    case Refusal::placing:
      return "a scatter or a sort shares a step only with what computes its operands";
    case Refusal::product:
      return "a product shares a kernel only with elementwise ops, and a matmul with others of its "
             "shape";
    case Refusal::copied:
      return "the value is copied first: no index reaches it, or its source is being overwritten";
    case Refusal::recompute: return "too much would be computed again at other indices";
    case Refusal::costly_broadcast:
      return "a costly op would be repeated for every use of its result";
    case Refusal::costly_passes: return "costly ops would be repeated in each pass over the rows";
    case Refusal::no_saving: return "it would save no pass over memory";
    case Refusal::full_kernel: return "the kernel has so much to do that more would not pay";
    case Refusal::cut:
      return "a long stretch of ops is cut here: between a loop's steps, or where least is stored";
    case Refusal::first_state:
      return "a loop's first state is stored, so that its first step has the later ones' kernels";
    case Refusal::lingers:
      return "writes run last, and this sum would keep its large operands in memory until then";
  }
  return "";
}

}  // namespace kfuse::fusion

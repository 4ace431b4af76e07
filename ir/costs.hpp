#pragma once

// What the planner takes a kind of device to be like. Costs are in instructions for each element.

#include <kfuse/device.hpp>

#include <cstdint>

namespace kfuse::ir {

struct Costs {
  /// From here an extra launch is cheap beside one transcendental function of each element.
  std::int64_t large_elements;
  /// The same under masks, which a stencil of stencils multiplies.
  std::int64_t large_masked_elements;
  /// Of a product that is worth taking a block at a time, to keep it out of memory.
  std::int64_t least_expanded_elements;
  /// The rows that are read once, however many passes are made over them.
  std::int64_t shortest_resident_row;
  std::int64_t longest_resident_row;
  std::int64_t few_columns;  ///< A reduction of fewer has its arithmetic wait on one vector.
  /// With more, the rows are too few to have their columns summed while each is reduced.
  std::int64_t most_columns_per_row;
  int storing;         ///< A value, and loading it again.
  int masked_window;   ///< Working out a mask along a window's two dimensions.
  int most_rereading;  ///< That later passes may repeat. A softmax by itself repeats 18.
  /// Whether a product's kernel can do the ops around it. If not, each side is a launch anyway.
  bool products_take_ops;
  /// Whether the pieces of a long expression gain from taking turns on what the cache holds.
  bool pieces_take_turns;
  /// Whether many small kernels that are alike gain from being one launch.
  bool twins_share_launches;
};

/// Measured on an AMD EPYC (Zen 3), with the stored value in the cache.
inline constexpr Costs cpu_costs = {.large_elements = 1 << 15,
                                    .large_masked_elements = 1 << 10,
                                    .least_expanded_elements = 1 << 10,
                                    .shortest_resident_row = 20,
                                    .longest_resident_row = 1 << 16,
                                    .few_columns = 32,
                                    .most_columns_per_row = 512,
                                    .storing = 8,
                                    .masked_window = 32,
                                    .most_rereading = 26,
                                    .products_take_ops = true,
                                    .pieces_take_turns = true,
                                    .twins_share_launches = false};

/// Worked out, and not measured, for an H100. It can issue about 9 instructions for each byte that
/// it moves, of which half are taken to be spare, and a launch takes as long as moving a few MB.
inline constexpr Costs gpu_costs = {.large_elements = 1 << 18,
                                    .large_masked_elements = 1 << 18,
                                    .least_expanded_elements = 1 << 19,
                                    .shortest_resident_row = 1,
                                    .longest_resident_row = 1 << 16,
                                    .few_columns = 0,
                                    .most_columns_per_row = 32,
                                    .storing = 32,
                                    .masked_window = 8,
                                    .most_rereading = 50,
                                    .products_take_ops = false,
                                    .pieces_take_turns = false,
                                    .twins_share_launches = true};

constexpr const Costs& costs_of(Device::Kind kind) {
  return kind == Device::Kind::cuda ? gpu_costs : cpu_costs;
}

}  // namespace kfuse::ir

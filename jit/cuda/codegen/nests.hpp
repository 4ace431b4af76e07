#pragma once

// The loop nests. Each strides over its work, so that any grid does all of it.

#include "jit/cuda/codegen/body.hpp"

namespace kfuse::jit::cuda {

/// The checks and the writes of a kernel that has one pass.
std::vector<ir::ValueId> all_effects(const Body& body);

void write_pointwise(const Body& body);
void write_tiled(const Body& body);
/// Sorts, and the scatters that rest on one.
void write_sort(const Body& body);
/// Rows and columns, split or not.
void write_reduction(const Body& body);

/// The launches that follow the rows' in a kernel with column sums.
void write_column_totals(const Body& body);
/// Writes `row` for each of the rows that team number `team` takes, with `item` declared.
void for_each_turn(const Body& body, std::string_view team, const std::function<void()>& row);

/// Of a scan's running total.
std::string_view carried_type(const Body& body, ir::ValueId id);
/// Takes the chunks into a scan, and adds its values there to the scope. A row's team is a warp's
/// neighbours, which must all come here, and a column's is one thread.
void write_scan(const Body& body, ir::ValueId id, const Chunks& chunks, Scope& scope);

}  // namespace kfuse::jit::cuda
